"""From files to token ids and back: readers, tokenisers and metrics."""

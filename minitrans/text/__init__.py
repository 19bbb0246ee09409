"""From files to token ids and back: readers, tokenisers, batching and metrics."""

"""From files to a run folder, and back."""

"""Pages that show what a model does. Each is one file, and also shows in a notebook."""

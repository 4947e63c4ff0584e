"""Starting from a model that already exists."""

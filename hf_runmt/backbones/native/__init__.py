"""Our own model family."""

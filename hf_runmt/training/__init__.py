"""Rounds of objectives, on top of the Transformers trainer."""

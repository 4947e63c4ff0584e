"""Trains and scores a ladder of systems on the same data and budget."""

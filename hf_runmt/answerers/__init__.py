"""What translates when it is asked to."""

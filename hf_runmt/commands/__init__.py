"""What each command does, a module for each. Results go to standard output, and the rest to the log."""

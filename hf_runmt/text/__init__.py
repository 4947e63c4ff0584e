"""Reading and checking files, language codes and scripts."""

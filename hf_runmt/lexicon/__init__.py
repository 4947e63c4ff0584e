"""Word translations, induced from the training text."""

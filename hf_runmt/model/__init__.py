"""The code that travels with every checkpoint.

Transformers copies these files by following `from .sibling import name`, so the folder stays flat
and imports nothing else from the package.
"""

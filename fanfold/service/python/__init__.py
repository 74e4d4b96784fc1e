"""The front for a Python program or a notebook."""

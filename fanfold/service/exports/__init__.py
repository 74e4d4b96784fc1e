"""A task's result as a file: which task is meant, and what the file holds."""

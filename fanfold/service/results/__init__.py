"""A task's result as rows, and the tables and files that are made of them."""

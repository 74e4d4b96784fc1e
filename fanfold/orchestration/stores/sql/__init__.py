"""The store in SQL, on one SQLite file."""

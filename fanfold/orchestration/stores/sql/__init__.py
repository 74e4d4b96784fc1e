"""The embedded engine's store: one SQLite file."""

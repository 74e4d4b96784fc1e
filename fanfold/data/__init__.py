"""Users' files in, as JSON values."""

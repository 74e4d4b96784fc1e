"""What a front can say of a run, read from the store."""

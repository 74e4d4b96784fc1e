"""What a server or a worker does without being asked."""

"""Loading an app folder."""

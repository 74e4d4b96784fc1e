"""The coordinator's chat: its turns, its history and its tools."""

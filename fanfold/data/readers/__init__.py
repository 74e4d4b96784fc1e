"""Tables, documents and folders, as a run's input."""

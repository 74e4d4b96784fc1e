"""Each wraps the sending of a request in one concern. `model_client` puts them in order."""

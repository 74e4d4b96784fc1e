"""Providers, and what stands around each request to a model."""

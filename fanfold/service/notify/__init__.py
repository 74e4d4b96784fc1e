"""Telling a chat and the operator that a run has stopped."""

"""Turns that an event starts: an HTTP request, a queue's message or a timer's tick."""

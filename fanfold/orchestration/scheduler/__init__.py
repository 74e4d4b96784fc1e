"""Decides what runs when. It is pure: no I/O, clock or randomness, and it never sees a result."""

"""Buying ahead: a map's first requests go to the provider in batches, before any item starts.

Each reply is stored as one that its item's node has bought and not yet used. The map then runs as
usual, and sends live whatever is still missing.

The run's record has each batch from before it is created until its files are deleted, so a process
that dies at any step leaves enough for the next to go on without sending it again.
"""

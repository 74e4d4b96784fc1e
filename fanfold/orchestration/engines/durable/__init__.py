"""The Durable engine: the scheduler inside a `durabletask` orchestrator, for many workers."""

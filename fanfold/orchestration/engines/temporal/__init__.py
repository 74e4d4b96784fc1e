"""The Temporal engine: a workflow for each epoch of a run, and workers that do its jobs."""

"""What a trial says of the whole run."""

from typing_extensions import TypedDict


class Projection(TypedDict):
    """Of a run that reuses nothing."""

    calls: int
    """Requests to models."""
    tokens: int
    cost: float | None
    seconds: float | None
    """None if the trial bought no reply for some task, and so could not time it."""
    nodes: int
    max_nodes: int
    guessed: list[str]
    """The tasks for which the figures rest on a guess at the number of rows, items or groups."""

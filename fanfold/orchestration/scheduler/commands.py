"""What a scheduler tells its engine to do.

Task hubs keep jobs in their histories, so each tag and each field's name is a stored format.
"""

from typing import Any, ClassVar

from msgspec import Struct

from fanfold.orchestration.records import Fault
from fanfold.orchestration.scheduler.outcomes import (
    Chunked,
    Completed,
    Deferred,
    Expanded,
    Failed,
    Recalled,
    Skipped,
    Split,
    Verdict,
    Waiting,
)


class Command(Struct, frozen=True, gc=False):
    pass


class Job(Command, frozen=True):
    """Work that the engine has done, and reports as `Finished` with one of `outcomes`."""

    outcomes: ClassVar[Any]
    task: str
    digest: str


class Perform(Job, frozen=True, tag="Perform"):
    """Attempt a task, or one item of a map."""

    outcomes: ClassVar[Any] = Completed | Skipped | Waiting | Deferred | Failed
    index: int | None = None
    attempt: int = 1


class Expand(Job, frozen=True, tag="Expand"):
    """Store a map's items and count them. Store none if there are more than `room`.

    A map that buys its replies ahead waits here until it has them.
    """

    outcomes: ClassVar[Any] = Expanded | Waiting | Failed
    room: int
    width: int = 0
    """It is known beforehand for a map that follows another."""


class Recall(Job, frozen=True, tag="Recall"):
    """Find which of these items are already completed."""

    outcomes: ClassVar[Any] = Recalled | Failed
    start: int
    stop: int


class Chunk(Job, frozen=True, tag="Batch"):
    """Cut one level of a reduce into chunks: the array, or the results of `parts` below."""

    outcomes: ClassVar[Any] = Chunked | Completed | Skipped | Failed
    level: int = 1
    parts: tuple[int, ...] = ()
    group: int | None = None


class Reduce(Job, frozen=True, tag="Reduce"):
    """Attempt one call of a reduce, over `start:stop` of the chunk that begins at `first`."""

    outcomes: ClassVar[Any] = Completed | Split | Deferred | Failed
    level: int
    first: int
    start: int
    stop: int
    final: bool = False
    attempt: int = 1
    group: int | None = None


class Close(Job, frozen=True, tag="Close"):
    """Record how a map, a reduce or a group ended. A tree's result is its one call at `level`."""

    outcomes: ClassVar[Any] = Completed | Skipped | Failed
    fault: Fault | None = None
    level: int = 0
    start: int = 0
    group: int | None = None


TreeJob = Chunk | Reduce | Close
"""With `group`, it serves the tree of that item of a reduce with `group_by`."""

Activity = Perform | Expand | Recall | Chunk | Reduce | Close
"""The jobs that `activities` does."""


class Sleep(Command, frozen=True):
    """Report `Woke(job)` after a while."""

    job: Job
    seconds: float


class End(Command, frozen=True):
    """Nothing is in flight, and no more events are due."""

    verdict: Verdict

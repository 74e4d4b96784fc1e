"""What passes between the scheduler and an engine. All of it is small: bodies stay in the store."""

from typing import Literal

from msgspec import Struct

from fanfold.orchestration.records import Fault


class _Job(Struct, frozen=True, tag=True, gc=False):
    task: str
    digest: str


class Perform(_Job, frozen=True):
    """Attempt a task, or one item of a map."""

    index: int | None = None
    attempt: int = 1


class Expand(_Job, frozen=True):
    """Store a map's items and count them. Store none if there are more than `room`."""

    room: int
    width: int = 0
    """Known beforehand for a map that follows another."""


class Recall(_Job, frozen=True):
    """Find which of these items are already completed."""

    start: int
    stop: int


class Batch(_Job, frozen=True):
    """Pack one level of a reduce into batches: the array, or the results of `parts` below."""

    level: int = 1
    parts: tuple[int, ...] = ()


class Reduce(_Job, frozen=True):
    """Attempt one call of a reduce, over `start:stop` of the batch that begins at `first`."""

    level: int
    first: int
    start: int
    stop: int
    final: bool = False
    attempt: int = 1


class Close(_Job, frozen=True):
    """Record how a map or a reduce ended. A reduce's result is its one call at `level`."""

    fault: Fault | None = None
    level: int = 0


class Partition(_Job, frozen=True):
    """Carry a range of items through chained maps, under a scheduler of its own."""

    digests: dict[str, str]
    """Each map that is carried, sources first."""
    start: int
    stop: int
    slots: int = 1
    tokens: int = 0
    again: bool = False
    """It has spent an earlier share of tokens."""


Activity = Perform | Expand | Recall | Batch | Reduce | Close
Job = Activity | Partition


class Score(Struct):
    """How some items of one map ended."""

    completed: int = 0
    skipped: int = 0
    failed: int = 0
    missing: int = 0
    """A checksum of the failures, so that what used the map runs again when they change."""

    def add(self, other: "Score") -> None:
        self.completed += other.completed
        self.skipped += other.skipped
        self.failed += other.failed
        self.missing += other.missing


class Outcome(Struct, frozen=True, omit_defaults=True):
    state: Literal["completed", "failed", "skipped", "waiting", "opened", "split"]
    """`opened`: a map or a reduce now has work to do. `split`: a batch was too long."""
    fault: Fault | None = None
    attempt: int = 1
    tokens: int = 0
    seconds: float = 0
    """`waiting`: when to look again."""
    width: int = 0
    """Of an expansion."""
    known: bool = False
    """It was stored before. Of an expansion: some of its items may be done."""
    spans: tuple[tuple[int, int], ...] = ()
    """The ranges that a recall found, or that a level was packed into."""
    digest: str = ""
    """For the calls of that level."""
    scores: dict[str, Score] = {}
    """Of a partition, by map."""


class Sleep(Struct, frozen=True):
    """Report `Woke(job)` after a while."""

    job: Job
    seconds: float


class Drain(Struct, frozen=True):
    """The run is stopping: tell the partitions in flight to start nothing more."""


class End(Struct, frozen=True):
    outcome: Outcome


Command = Job | Sleep | Drain | End


class Started(Struct, frozen=True):
    pass


class Finished(Struct, frozen=True):
    job: Job
    outcome: Outcome


class Woke(Struct, frozen=True):
    job: Job


class Answered(Struct, frozen=True):
    task: str


class Halted(Struct, frozen=True):
    """Something outside, such as the parent of a partition, wants no more work started."""

    fault: Fault


Event = Started | Finished | Woke | Answered | Halted

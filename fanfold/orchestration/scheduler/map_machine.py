"""The jobs that each shape of task consists of, and what their outcomes mean for it."""

from abc import ABC, abstractmethod
from collections.abc import Container, Iterator
from math import ceil, isqrt
from typing import Protocol

from msgspec.structs import replace

from fanfold.codes import Code
from fanfold.orchestration.records import Allowance, Fault, Vertex
from fanfold.orchestration.scheduler.commands import (
    Batch,
    Close,
    Expand,
    Job,
    Outcome,
    Partition,
    Perform,
    Recall,
    Reduce,
    Score,
)
from fanfold.values import digest

PARTITION_SIZE = 64
PARTITION_ABOVE = 256
PARTITIONS_AT_ONCE = 4


class Host(Protocol):
    """The scheduler, as a flow sees it."""

    partitioned: bool
    allowance: Allowance
    nodes: int

    def issue(self, job: Job) -> None: ...
    def settle(self, task: str, identity: str) -> None: ...
    def unblock(self, task: str) -> None: ...
    def halt(self, fault: Fault) -> None: ...


class Flow(ABC):
    def __init__(self, vertex: Vertex, host: Host) -> None:
        self.vertex = vertex
        self.host = host
        self.digest = ""
        """Set once the task's inputs have ended."""
        self.done = False

    @property
    def depth(self) -> int:
        """How many maps its items pass through before they reach it."""
        return 0

    @abstractmethod
    def begin(self) -> None: ...

    @abstractmethod
    def absorb(self, job: Job, outcome: Outcome) -> None:
        """Take a job's last outcome: retries and waits are over."""

    def tolerates(self, fault: Fault) -> bool:
        return self.vertex.continue_on_error and fault.severity != "fatal"

    def end(self, fault: Fault | None, missing: int = 0) -> None:
        if fault and not self.tolerates(fault):
            self.host.halt(fault)
        else:
            self.done = True
            self.host.settle(self.vertex.id, f"{self.digest} {fault and fault.identity} {missing}")


class Single(Flow):
    def begin(self) -> None:
        self.host.issue(Perform(self.vertex.id, self.digest))

    def absorb(self, job: Job, outcome: Outcome) -> None:
        self.end(outcome.fault)


class Stage(Flow):
    """Performs a map's items as they are offered, and offers each on to the maps that follow."""

    def __init__(self, vertex: Vertex, host: Host) -> None:
        super().__init__(vertex, host)
        self.source: Stage | None = None
        self.followers: list[Stage] = []
        self.score = Score()
        self.width = 0
        self._completed: set[int] | None = None
        """The items done in earlier epochs. Offers are held until that is known."""
        self._held: list[range] = []

    def follow(self, source: "Stage") -> None:
        self.source = source
        source.followers.append(self)

    @property
    def depth(self) -> int:
        return self.source.depth + 1 if self.source else 0

    def begin(self) -> None:
        raise AssertionError("a partition opens its stages itself")

    def recall(self, span: range) -> None:
        self.width = len(span)
        self.host.issue(Recall(self.vertex.id, self.digest, span.start, span.stop))

    def open(self, completed: set[int]) -> None:
        self._completed = completed
        held, self._held = self._held, []
        for span in held:
            self.offer(span)
        self.review()

    def offer(self, span: range) -> None:
        if self._completed is None:
            self._held.append(span)
        else:
            self.perform(span, self._completed)

    def perform(self, span: range, completed: set[int]) -> None:
        for index in span:
            if index in completed:
                self.count(range(index, index + 1), Score(completed=1))
            else:
                self.host.issue(Perform(self.vertex.id, self.digest, index))

    def absorb(self, job: Job, outcome: Outcome) -> None:
        if isinstance(job, Recall):
            self.open({index for span in outcome.spans for index in range(*span)})
            return
        assert isinstance(job, Perform) and job.index is not None
        if fault := outcome.fault:
            # What an earlier map chose to pass over is passed over here too.
            if not self.tolerates(fault) and fault.code != Code.UPSTREAM_FAILED:
                self.host.halt(fault)
                return
            score = Score(failed=1, missing=int(digest(str(job.index), fault.identity)[:10], 16))
        else:
            score = Score(skipped=1) if outcome.state == "skipped" else Score(completed=1)
        self.count(range(job.index, job.index + 1), score)

    def count(self, span: range, score: Score, carried: Container[str] = ()) -> None:
        self.score.add(score)
        self.review()
        for follower in self.followers:
            if follower.vertex.id not in carried:
                follower.offer(span)

    @property
    def counted(self) -> bool:
        score = self.score
        return self._completed is not None and (
            score.completed + score.skipped + score.failed == self.width
        )

    def review(self) -> None:
        self.done = self.counted

    def chain(self) -> Iterator["Stage"]:
        """This map and all that follow it, sources first."""
        yield self
        for follower in self.followers:
            yield from follower.chain()


class Map(Stage):
    """A whole `for_each`: expanded, performed item by item or in partitions, judged and closed."""

    _closing = False

    def begin(self) -> None:
        if self.source:
            self._widen(self.source.width)
        self.host.issue(Expand(self.vertex.id, self.digest, self._room, self.width))

    @property
    def _room(self) -> int:
        return (self.host.allowance.nodes - self.host.nodes) // len(list(self.chain()))

    def _widen(self, width: int) -> None:
        self.width = width
        for follower in self.followers:
            self.host.unblock(follower.vertex.id)

    @property
    def _partitioned(self) -> bool:
        return self.host.partitioned and self.width > PARTITION_ABOVE

    def absorb(self, job: Job, outcome: Outcome) -> None:
        match job:
            case Expand():
                self._expanded(outcome)
            case Partition(digests=carried):
                for stage in self.chain():
                    if stage.vertex.id in carried:
                        score = outcome.scores[stage.vertex.id]
                        stage.count(range(job.start, job.stop), score, carried)
            case Close():
                self.end(job.fault, self.score.missing)
            case _:
                super().absorb(job, outcome)

    def _expanded(self, outcome: Outcome) -> None:
        if outcome.fault:
            self.host.halt(outcome.fault)
            return
        if not self.source:
            # The maps that follow are counted now, before the first of their items is paid for.
            stages = len(list(self.chain()))
            self.host.nodes += outcome.width * stages
            if self.host.nodes > self.host.allowance.nodes:
                self._fail(Code.TOO_MANY_NODES, self._too_many(outcome.width, stages))
                return
            self._widen(outcome.width)
            self.offer(range(self.width))
        if outcome.known and not self._partitioned:
            self.recall(range(self.width))
        else:
            self.open(set())

    def _too_many(self, width: int, stages: int) -> str:
        return (
            f"{width:,} items in {stages} stage(s) would make {self.host.nodes:,} nodes, over "
            f"workflows.max_nodes ({self.host.allowance.nodes:,}); raise it and resume"
        )

    def perform(self, span: range, completed: set[int]) -> None:
        if not self._partitioned:
            super().perform(span, completed)
            return
        # The square root keeps the parent's history as short as each partition's.
        longest = max(PARTITION_SIZE, isqrt(self.width))
        # Whole rounds of equal partitions, so that none is left to run alone on part of the slots.
        rounds = ceil(self.width / longest / PARTITIONS_AT_ONCE)
        size = ceil(self.width / rounds / PARTITIONS_AT_ONCE)
        carried = {stage.vertex.id: stage.digest for stage in self.chain() if stage.digest}
        for start in span[::size]:
            stop = min(start + size, span.stop)
            self.host.issue(Partition(self.vertex.id, self.digest, carried, start, stop))

    def review(self) -> None:
        if self._closing:
            return
        failed, tried = self.score.failed, self.width - self.score.skipped
        # Where a condition skips all the rest, the source's failures are not this map's.
        if failed == tried > (self.source.score.failed if self.source else 0):
            self._fail(Code.ALL_ITEMS_FAILED, f"all {failed:,} items failed")
        elif failed and (tried - failed) / tried < self.vertex.min_success:
            # No outcome of the remaining items could mend this, so they are not paid for.
            message = f"{failed:,} of {tried:,} items failed, and min_success is "
            self._fail(Code.MIN_SUCCESS_MISSED, f"{message}{self.vertex.min_success:g}")
        elif self.counted:
            self._closing = True
            self.host.issue(Close(self.vertex.id, self.digest))

    def _fail(self, code: str, message: str) -> None:
        self._closing = True
        fault = Fault(code, self.vertex.id, message, "fatal")
        self.host.halt(fault)
        self.host.issue(Close(self.vertex.id, self.digest, fault))


class Tree(Flow):
    """A `reduce`: level after level of batches, until one call covers a whole level."""

    def __init__(self, vertex: Vertex, host: Host) -> None:
        super().__init__(vertex, host)
        self._width = 0
        self._calls = 0
        self._parts: list[int] = []
        self._stalls = 0
        self._failed = False

    def begin(self) -> None:
        self.host.issue(Batch(self.vertex.id, self.digest))

    def absorb(self, job: Job, outcome: Outcome) -> None:
        if isinstance(job, Reduce):
            self._reduced(job, outcome)
        elif isinstance(job, Batch) and outcome.state == "opened":
            spans = outcome.spans
            self._width, self._calls, self._parts = spans[-1][1], len(spans), []
            for start, stop in spans:
                call = Reduce(job.task, outcome.digest, job.level, start, start, stop)
                self.host.issue(replace(call, final=len(spans) == 1))
        else:
            self.end(outcome.fault)

    def _reduced(self, job: Reduce, outcome: Outcome) -> None:
        if self._failed:
            return
        if outcome.fault:
            self._fail(outcome.fault)
        elif outcome.state == "split":
            middle = (job.start + job.stop) // 2
            self._calls += 1
            self.host.issue(replace(job, stop=middle, final=False, attempt=1))
            self.host.issue(replace(job, start=middle, final=False, attempt=1))
        elif job.final:
            self.host.issue(Close(job.task, self.digest, level=job.level))
        else:
            self._parts.append(job.start)
            if len(self._parts) == self._calls:
                self._climb(job.level + 1)

    def _climb(self, level: int) -> None:
        # One level may do no more than shorten its items. After two, this would never end.
        self._stalls = self._stalls + 1 if len(self._parts) >= self._width else 0
        if self._stalls < 2:
            self.host.issue(Batch(self.vertex.id, self.digest, level, tuple(sorted(self._parts))))
            return
        message = (
            f"{self._width:,} partial results are too long to merge, even in pairs; ask for "
            "shorter answers, or use a model with a larger window"
        )
        self._fail(Fault(Code.REDUCE_TOO_LARGE, self.vertex.id, message))

    def _fail(self, fault: Fault) -> None:
        self._failed = True
        if not self.tolerates(fault):
            self.host.halt(fault)
        self.host.issue(Close(self.vertex.id, self.digest, fault))

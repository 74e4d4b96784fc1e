"""Large maps in partitions, for engines that keep a history of a scheduler's every step.

A partition carries a range of items through chained maps. It has a scheduler of its own,
works on slots that the run's scheduler lends it, and reports only counts.
"""

from math import ceil, isqrt
from typing import Any, ClassVar

from msgspec.structs import replace

from fanfold.orchestration.records import Allowance, Fault, Graph, Vertex
from fanfold.orchestration.scheduler.commands import Command, Job
from fanfold.orchestration.scheduler.core import Scheduler
from fanfold.orchestration.scheduler.machine import Host, Machine
from fanfold.orchestration.scheduler.map_machine import MapMachine, Score, Stage
from fanfold.orchestration.scheduler.outcomes import Outcome, Verdict

PARTITION_ABOVE = 256
PARTITION_SIZE = 64
PARTITIONS_AT_ONCE = 4
PACKS_IN_A_PARTITION = 8


class PartitionVerdict(Verdict, frozen=True):
    scores: dict[str, Score] = {}  # noqa: RUF012 (msgspec copies it)
    """The score of each map that the partition carried."""


class Partition(Job, frozen=True, tag="Partition"):
    """Run a `PartitionScheduler` over the items `start:stop`."""

    outcomes: ClassVar[Any] = PartitionVerdict
    digests: dict[str, str]
    """The digest of each map that it carries."""
    start: int
    stop: int
    slots: int = 1
    tokens: int = 0
    again: bool = False
    """Only histories of format version 1 use these two."""


class Drain(Command, frozen=True):
    """The run is stopping: tell the partitions in flight to start nothing more."""


class PartitioningScheduler(Scheduler):
    """A run's scheduler, which hands its large maps to partitions, `at_once` at a time."""

    def __init__(
        self, graph: Graph, allowance: Allowance, at_once: int = PARTITIONS_AT_ONCE
    ) -> None:
        self.at_once = at_once
        super().__init__(graph, allowance)

    def _machine(self, vertex: Vertex) -> Machine:
        return _PartitionedMap(vertex, self) if vertex.shape == "map" else super()._machine(vertex)

    def halt(self, fault: Fault) -> None:
        if not self._fault:
            self._commands.append(Drain())
        super().halt(fault)

    def _pools(self, job: Partition) -> set[int]:
        return {self._machines[task].vertex.pool for task in job.digests}

    def _needs_slot(self, job: Job) -> bool:
        return isinstance(job, Partition) or super()._needs_slot(job)

    def _take_slots(self, job: Job, sign: int) -> None:
        if not isinstance(job, Partition):
            super()._take_slots(job, sign)
            return
        for pool in self._pools(job):
            self._free[pool] -= sign * job.slots * self._slot
        self._taken.update(dict.fromkeys(job.digests, sign))

    def _caps(self, job: Partition) -> dict[str, int]:
        return {task: n for task in job.digests if (n := self._machines[task].vertex.slots)}

    def _is_capped(self, job: Job) -> bool:
        """Each partition keeps to a map's cap by itself, so only one at a time may carry it."""
        if not isinstance(job, Partition):
            return super()._is_capped(job)
        return any(self._taken[task] for task in self._caps(job))

    def _admit(self, job: Job) -> Job | None:
        if not isinstance(job, Partition):
            return super()._admit(job)
        free = min(self._free[pool] for pool in self._pools(job)) // self._slot
        wanted, caps = ceil(self.allowance.slots / self.at_once), self._caps(job)
        if caps:
            wanted = sum(caps.get(task, wanted) for task in job.digests)
        wanted = min(wanted, job.stop - job.start, self.allowance.slots)
        # A partition never gets more slots than it starts with, so it waits for a fair share.
        return replace(job, slots=min(free, wanted)) if free >= max(1, wanted // 2) else None

    def _finished(self, job: Job, outcome: Outcome) -> None:
        if isinstance(outcome, PartitionVerdict) and outcome.fault:
            self.halt(outcome.fault)
        else:
            super()._finished(job, outcome)


class _PartitionedMap(MapMachine):
    host: PartitioningScheduler

    def recall(self, span: range) -> None:
        if self.width > PARTITION_ABOVE:
            self.open(set())  # Each partition recalls its own items.
        else:
            super().recall(span)

    def perform(self, span: range, completed: set[int]) -> None:
        if self.width <= PARTITION_ABOVE:
            super().perform(span, completed)
            return
        # The square root keeps the run's history as short as each partition's.
        pack = max(stage.vertex.pack for stage in self.chain())
        longest = max(PARTITION_SIZE, isqrt(self.width), min(pack * PACKS_IN_A_PARTITION, 512))
        # Partitions come in whole rounds, so that the last does not run alone on a few slots.
        rounds = ceil(self.width / longest / self.host.at_once)
        size = ceil(self.width / rounds / self.host.at_once / pack) * pack
        # A map that has no digest yet still waits for another task, and is offered the items later.
        carried = {stage.vertex.id: stage.digest for stage in self.chain() if stage.digest}
        for start in span[::size]:
            stop = min(start + size, span.stop)
            self.host.issue(Partition(self.vertex.id, self.digest, carried, start, stop))

    def absorb(self, job: Job, outcome: Outcome) -> None:
        if not (isinstance(job, Partition) and isinstance(outcome, PartitionVerdict)):
            super().absorb(job, outcome)
            return
        for stage in self.chain():
            if stage.vertex.id in job.digests:
                stage.count(outcome.scores[stage.vertex.id])
                for follower in stage.followers:
                    if follower.vertex.id not in job.digests:
                        follower.offer(range(job.start, job.stop))


class PartitionScheduler(Scheduler):
    """The scheduler inside one partition."""

    def __init__(self, graph: Graph, job: Partition) -> None:
        self._job = job
        carried = tuple(vertex for vertex in graph if vertex.id in job.digests)
        super().__init__(carried, Allowance(nodes=0, slots=job.slots, tokens=job.tokens))

    def _machine(self, vertex: Vertex) -> Machine:
        return _Slice(vertex, self, self._job)

    def _start(self) -> None:
        for machine in self._machines.values():
            machine.begin()

    def _verdict(self) -> Verdict:
        stages = (each for each in self._machines.values() if isinstance(each, Stage))
        scores = {stage.vertex.id: stage.score for stage in stages}
        verdict = super()._verdict()
        return PartitionVerdict(verdict.state, verdict.fault, scores)


class _Slice(Stage):
    """A partition's range of one map's items."""

    def __init__(self, vertex: Vertex, host: Host, job: Partition) -> None:
        super().__init__(vertex, host)
        self._job = job
        self.digest = job.digests[vertex.id]
        self.width = job.stop - job.start

    def begin(self) -> None:
        span = range(self._job.start, self._job.stop)
        self.recall(span)
        if self.vertex.id == self._job.task:
            self.offer(span)

"""Drives the scheduler against pretend activities and a pretend store, in any order."""

from collections import Counter
from dataclasses import dataclass, field

from fanfold.codes import Code
from fanfold.orchestration.records import Allowance, Fault
from fanfold.orchestration.scheduler.commands import (
    Batch,
    Close,
    Drain,
    End,
    Expand,
    Finished,
    Outcome,
    Partition,
    Perform,
    Recall,
    Reduce,
    Sleep,
    Started,
    Woke,
)
from fanfold.orchestration.scheduler.core import PartitionScheduler, Scheduler


@dataclass
class World:
    """What outlives a crash. `failures` says how many attempts at a node fail."""

    graph: tuple
    widths: dict
    failures: dict
    window: int = 3
    stored: dict = field(default_factory=dict)
    calls: Counter = field(default_factory=Counter)
    tokens: int = 0

    def __post_init__(self):
        self.vertices = {vertex.id: vertex for vertex in self.graph}

    def forget_failures(self):
        self.stored = {node: kept for node, kept in self.stored.items() if not kept[1].fault}

    def do(self, job):
        match job:
            case Expand():
                known = self.stored.get((job.task, "items"), [None])[0] == job.digest
                self.stored[job.task, "items"] = (job.digest, Outcome("opened"))
                return Outcome("opened", width=self.widths.get(job.task, job.width), known=known)
            case Recall():
                done = (i for i in range(job.start, job.stop) if self._completed(job, i))
                return Outcome("opened", spans=tuple((i, i + 1) for i in done))
            case Batch():
                width = len(job.parts) or self.widths[job.task]
                return Outcome("opened", spans=((0, width),), digest=job.digest)
            case Reduce() if job.stop - job.start > self.window:
                return Outcome("split")
            case Reduce():
                return self._attempt(job, (job.task, (job.level, job.start, job.stop)))
            case Perform():
                return self._attempt(job, (job.task, job.index))
            case Close():
                outcome = Outcome("failed" if job.fault else "completed", job.fault)
                self.stored[job.task, None] = (job.digest, outcome)
                return outcome

    def _completed(self, job, index):
        digest, outcome = self.stored.get((job.task, index), (None, None))
        return digest == job.digest and not outcome.fault

    def _attempt(self, job, node):
        digest, kept = self.stored.get(node, (None, None))
        if digest == job.digest and (not kept.fault or kept.attempt >= job.attempt):
            return Outcome(kept.state, kept.fault, kept.attempt)
        vertex = self.vertices[job.task]
        assert all((need, None) in self.stored for need in vertex.needs), "started too early"
        if vertex.source and self.stored[vertex.source, job.index][1].fault:
            outcome = Outcome("failed", Fault(Code.UPSTREAM_FAILED, job.task, ""))
        else:
            self.calls[node] += 1
            self.tokens += 1
            failing = job.attempt <= self.failures.get(node, 0)
            fault = Fault("broke", job.task, "", "transient") if failing else None
            outcome = Outcome("failed" if fault else "completed", fault, job.attempt, tokens=1)
        self.stored[node] = (job.digest, outcome)
        return outcome


def drive(world, random, *, slots, tokens=10**9, partitioned=False, crash_after=None):
    """The scheduler's verdict, or None if it crashed first."""
    allowance = Allowance(10**6, slots, tokens)
    root = Scheduler(world.graph, allowance, spent=world.tokens, partitioned=partitioned)
    open_work, parents, verdicts = [], {}, []

    def feed(scheduler, event):
        for command in scheduler.handle(event):
            match command:
                case End(outcome) if scheduler is root:
                    verdicts.append(outcome)
                case End(outcome):
                    open_work.append((root, Finished(parents.pop(scheduler), outcome)))
                case Partition():
                    child = PartitionScheduler(world.graph, command)
                    parents[child] = command
                    open_work.append((child, Started()))
                case Sleep(job):
                    open_work.append((scheduler, Woke(job)))
                case Drain():
                    pass
                case job:
                    open_work.append((scheduler, job))

    feed(root, Started())
    steps = 0
    while not verdicts:
        assert sum(isinstance(work, Perform | Reduce) for _, work in open_work) <= slots
        scheduler, work = open_work.pop(random.randrange(len(open_work)))
        event = (
            work if isinstance(work, Started | Woke | Finished) else Finished(work, world.do(work))
        )
        if (steps := steps + 1) == crash_after:
            return None
        if scheduler is root or scheduler in parents:
            feed(scheduler, event)
    assert all(isinstance(work, Woke) for _, work in open_work), "ended with work in flight"
    return verdicts[0]

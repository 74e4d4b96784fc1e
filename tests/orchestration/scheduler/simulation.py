"""Drives the real scheduler and the real rules of validity, in any order, on pretend work."""

from collections import Counter
from dataclasses import dataclass, field

from fanfold.codes import Code
from fanfold.errors import Failure
from fanfold.orchestration import lifecycle, validity
from fanfold.orchestration.activities.attempt import outcome_of
from fanfold.orchestration.progress import progress
from fanfold.orchestration.records import SETTLED, Allowance, Run, Tally
from fanfold.orchestration.scheduler.commands import (
    Chunk,
    Close,
    End,
    Expand,
    Perform,
    Recall,
    Reduce,
    Sleep,
)
from fanfold.orchestration.scheduler.core import Scheduler
from fanfold.orchestration.scheduler.events import Finished, Started, Woke
from fanfold.orchestration.scheduler.outcomes import Chunked, Deferred, Expanded, Recalled, Split
from fanfold.orchestration.scheduler.partitions import (
    Drain,
    Partition,
    PartitioningScheduler,
    PartitionScheduler,
)
from fanfold.usage import Usage
from fanfold.values import digest

NEW_RUN = Run(
    id="run",
    agent="main",
    fingerprint="",
    allowance=Allowance(1, 1, 1),
    status="Running",
    created=0,
    updated=0,
)


@dataclass
class World:
    """What outlives a crash. `failures` says how many attempts at a node fail, with `code`.

    A pretend result is a hash of the results that it was made from, so a stale one shows.
    """

    graph: tuple
    widths: dict
    failures: dict
    code: str = "broke"
    window: int = 3
    run: Run = NEW_RUN
    nodes: dict = field(default_factory=dict)
    superseded: dict = field(default_factory=dict)
    calls: Counter = field(default_factory=Counter)

    def __post_init__(self):
        self.vertices = {vertex.id: vertex for vertex in self.graph}

    @property
    def settled(self):
        """The nodes that a reader is shown as ended, under the keys of `failures` and `calls`."""
        shown = (
            node for node in self.nodes.values() if validity.state_of(self.run, node) in SETTLED
        )
        return {_key(node): node for node in shown}

    def result(self, task):
        node = self.nodes[task, None]
        parts = [node] if node.width is None else [self.nodes[task, i] for i in range(node.width)]
        return digest(*(part.fault.code if part.fault else part.result for part in parts))

    def progress(self):
        tasks = [node for node in self.nodes.values() if node.index is None]
        items = (node for node in self.nodes.values() if node.index is not None)
        groups = Counter((node.task, node.digest, node.epoch, node.state) for node in items)
        tallies = [Tally(*group, count, 0, Usage()) for group, count in groups.items()]
        return progress(self.run, self.graph, tasks, tallies)

    def resume(self):
        self.run = lifecycle.resumed(self.run, self.progress())

    def do(self, job):
        match job:
            case Perform():
                stored, node = self._begin(job, job.task, job.index)
                return self._attempt(stored, node.but(attempt=job.attempt), self._call)
            case Expand():
                stored, node = self._begin(job, job.task, None)
                width = self.widths.get(job.task, job.width)
                self._put(node.but(width=width))
                return Expanded(width, begun=bool(validity.made_from(stored, job.digest)))
            case Recall():
                items = (self.nodes.get((job.task, i)) for i in range(job.start, job.stop))
                made = (item for item in items if validity.made_from(item, job.digest))
                return Recalled(tuple((n.index, n.index + 1) for n in made if not n.fault))
            case Chunk():
                packed = Chunked(((0, len(job.parts) or self.widths[job.task]),), job.digest)
                outcome = self._attempt(*self._begin(job, job.task, None), lambda node: node)
                return packed if self.nodes[job.task, None].state == "running" else outcome
            case Reduce():
                stored, node = self._begin(job, f"{job.task}.{job.level}", job.start)
                if validity.was_split(stored, job.digest, width := job.stop - job.start):
                    return Split()
                return self._attempt(stored, node.but(attempt=job.attempt, width=width), self._call)
            case Close():
                stored, node = self._begin(job, job.task, None)
                last = self.nodes[f"{job.task}.{job.level}", 0].result if job.level else b""
                node = node.but(width=stored and stored.width, result=last, fault=job.fault)
                self._put(node := node.but(state="failed" if job.fault else "completed"))
                return outcome_of(node)

    def _begin(self, job, task, index):
        stored = self.nodes.get((task, index))
        return stored, validity.begin(self.run, stored, task, index, job.digest, now=0)

    def _put(self, node):
        if validity.replaces(node, self.nodes.get((node.task, node.index))):
            self.nodes[node.task, node.index] = node

    def _attempt(self, stored, node, work):
        found = validity.look_up(self.run, stored, node)
        if isinstance(found, validity.Kept):
            if found.confirm:
                self._put(found.node)
            return outcome_of(found.node)
        if stored and stored.digest != node.digest and stored.input_hash:
            self.superseded[node.id] = stored
        try:
            node = work(found.node)
        except Failure as failure:
            node = validity.failed(self.run, stored, found.node, failure, node.id)
        self._put(node)
        return outcome_of(node)

    def _call(self, node):
        task, part = key = _key(node)
        vertex = self.vertices[task]
        assert all(self.nodes[need, None].state in SETTLED for need in vertex.needs), "too early"
        inputs = [self.result(need) for need in vertex.needs]
        if vertex.source:
            if (item := self.nodes[vertex.source, part]).fault:
                raise Failure(Code.UPSTREAM_FAILED, "")
            inputs.append(item.result)
        node = node.but(input_hash=validity.input_hash(digest(*inputs)))
        if (node := validity.inherit(node, self.superseded.get(node.id))).result:
            return node
        if (node.width or 0) > self.window:
            return node.but(state="pending", width=node.width // 2)
        self.calls[key] += 1
        if node.attempt <= self.failures.get(key, 0):
            raise Failure(self.code, "", "transient")
        return node.but(state="completed", result=digest(*inputs).encode())


def _key(node):
    task, _, level = node.task.partition(".")
    return task, (int(level), node.index, node.index + node.width) if level else node.index


def drive(world, random, *, slots, partitioned=False, crash_after=None):
    """Take the run over. Returns the scheduler's verdict, or None if it crashed first."""
    world.run = validity.taken_over(world.run)
    kind = PartitioningScheduler if partitioned else Scheduler
    root = kind(world.graph, Allowance(10**6, slots, tokens=0))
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
        calls = (work for _, work in open_work if isinstance(work, Perform | Reduce))
        pools = Counter(world.vertices[call.task].pool for call in calls)
        assert max(pools.values(), default=0) <= slots
        scheduler, work = open_work.pop(random.randrange(len(open_work)))
        if isinstance(work, Started | Woke | Finished):
            event = work
        elif isinstance(work, Perform | Reduce) and random.random() < 0.1:
            event = Finished(work, Deferred())
        else:
            event = Finished(work, world.do(work))
        if (steps := steps + 1) == crash_after:
            return None
        if scheduler is root or scheduler in parents:
            feed(scheduler, event)
    assert all(isinstance(work, Woke) for _, work in open_work), "ended with work in flight"
    return verdicts[0]

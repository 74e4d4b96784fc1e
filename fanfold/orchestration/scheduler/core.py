"""Events in, commands out, with no I/O, clock or randomness. Both engines drive this.

A scheduler always starts from nothing. To recover or resume is to start a new one: activities
answer from the store for work that is done, so the same decisions lead back to the frontier.

This file decides when a job may start. `flows` decides which jobs a task consists of.
"""

from collections import defaultdict, deque
from heapq import heappop, heappush
from itertools import count
from typing import assert_never

from msgspec.structs import replace

from fanfold.codes import Code
from fanfold.orchestration.records import Allowance, Fault, Graph
from fanfold.orchestration.scheduler.commands import (
    Answered,
    Close,
    Command,
    Drain,
    End,
    Event,
    Finished,
    Halted,
    Job,
    Outcome,
    Partition,
    Perform,
    Reduce,
    Sleep,
    Started,
    Woke,
)
from fanfold.orchestration.scheduler.map_machine import (
    PARTITIONS_AT_ONCE,
    Flow,
    Map,
    Single,
    Stage,
    Tree,
)
from fanfold.values import digest


class Scheduler:
    def __init__(
        self, graph: Graph, allowance: Allowance, *, spent: int = 0, partitioned: bool = False
    ) -> None:
        self.partitioned = partitioned
        self.allowance = allowance
        self.nodes = sum(vertex.shape != "map" for vertex in graph)
        self._spent = spent
        self._lent = 0
        self._free = allowance.slots
        self._in_flight = 0
        self._fault: Fault | None = None
        self._commands: list[Command] = []

        self._queues: dict[str, deque[Job]] = defaultdict(deque)
        self._turns: list[tuple[int, int, str]] = []
        self._ticket = count()
        self._asleep: set[Job] = set()
        self._waiting: dict[str, Job] = {}
        self._answered: set[str] = set()

        self._identities: dict[str, str] = {}
        self._blockers = {vertex.id: len(vertex.inputs) for vertex in graph}
        self._dependants: dict[str, list[str]] = defaultdict(list)
        self._flows: dict[str, Flow] = {}
        for vertex in graph:
            self._flows[vertex.id] = self._flow_type(vertex.shape)(vertex, self)
            for need in vertex.needs:
                self._dependants[need].append(vertex.id)
        for flow in self._flows.values():
            if isinstance(flow, Stage) and (source := self._flows.get(flow.vertex.source or "")):
                assert isinstance(source, Stage)
                flow.follow(source)

    def _flow_type(self, shape: str) -> type[Flow]:
        return {"single": Single, "map": Map, "tree": Tree}[shape]

    def handle(self, event: Event) -> list[Command]:
        """What to do next. After `End`, nothing is in flight and no more events are due."""
        match event:
            case Finished(job, outcome):
                self._finished(job, outcome)
            case Started():
                self._start()
            case Woke(job):
                self._wake(job)
            case Answered(task):
                self._answered.add(task)
                if task in self._waiting:
                    self._wake(self._waiting[task])
            case Halted(fault):
                self.halt(fault)
            case _:
                assert_never(event)
        self._dispatch()
        if not self._in_flight and (self._fault or not self._asleep):
            self._commands.append(End(self._outcome()))
        commands, self._commands = self._commands, []
        return commands

    def _start(self) -> None:
        for flow in self._flows.values():
            if not flow.vertex.inputs:
                self._begin(flow)

    def _outcome(self) -> Outcome:
        assert self._fault or all(flow.done for flow in self._flows.values()), "a task was lost"
        return Outcome("failed" if self._fault else "completed", self._fault, tokens=self._spent)

    # What flows ask of the scheduler.

    def issue(self, job: Job, *, first: bool = False) -> None:
        """Start a job as soon as it may."""
        # Closing only records work that is done, so even a halted run does it.
        if self._fault and not isinstance(job, Close):
            return
        if not self._slots(job):
            self._launch(job)
            return
        queue = self._queues[job.task]
        if not queue:
            self._line_up(job.task)
        (queue.appendleft if first else queue.append)(job)

    def settle(self, task: str, identity: str) -> None:
        """A task has ended. Its identity changes whenever its result may have."""
        self._identities[task] = identity
        for dependant in self._dependants[task]:
            self.unblock(dependant)

    def unblock(self, task: str) -> None:
        self._blockers[task] -= 1
        if not self._blockers[task]:
            self._begin(self._flows[task])

    def halt(self, fault: Fault) -> None:
        """Start nothing more, and end once the work in flight has finished and is kept."""
        if not self._fault:
            self._commands.append(Drain())
        if not self._fault or self._fault.severity == "suspend" != fault.severity:
            self._fault = fault

    # Jobs, from queue to outcome.

    def _begin(self, flow: Flow) -> None:
        vertex = flow.vertex
        inputs = [self._identities[need] for need in vertex.needs]
        if vertex.source:
            inputs.append(self._flows[vertex.source].digest)
        flow.digest = digest(vertex.id, *inputs)[:16]
        flow.begin()

    def _slots(self, job: Job) -> int:
        if isinstance(job, Partition):
            return job.slots
        calls = self._flows[job.task].vertex.type not in ("wait", "approval")
        return int(calls and isinstance(job, Perform | Reduce))

    def _spends(self, job: Job) -> bool:
        tasks = job.digests if isinstance(job, Partition) else (job.task,)
        return any(self._flows[task].vertex.type == "sub_agent" for task in tasks)

    def _line_up(self, task: str) -> None:
        # Tasks take turns, so a big map starves no other branch. Earlier stages go first: an item
        # that starts late with all its stages ahead would run alone at the end.
        heappush(self._turns, (self._flows[task].depth, next(self._ticket), task))

    def _dispatch(self) -> None:
        while self._turns and self._free and not self._fault:
            task = self._turns[0][2]
            queue = self._queues[task]
            tokens = self.allowance.tokens - self._spent - self._lent
            if tokens <= 0 and self._spends(queue[0]):
                if not self._lent:
                    self.halt(self._out_of_tokens())
                return
            if isinstance(queue[0], Partition) and self._free < self._portion(queue[0]) // 2:
                return  # It would keep so few slots to its end. It waits for more.
            heappop(self._turns)
            job = queue.popleft()
            if queue:
                self._line_up(task)
            self._launch(self._lend(job, tokens) if isinstance(job, Partition) else job)

    def _out_of_tokens(self) -> Fault:
        message = (
            f"the run has used its {self.allowance.tokens:,} tokens (workflows.max_tokens); "
            "resume it with a higher --max-tokens"
        )
        return Fault(Code.OUT_OF_TOKENS, None, message, "suspend")

    def _portion(self, job: Partition) -> int:
        return min(job.stop - job.start, -(-self.allowance.slots // PARTITIONS_AT_ONCE))

    def _lend(self, job: Partition, tokens: int) -> Partition:
        slots = min(self._free, self._portion(job))
        share = max(1, tokens * slots // self._free) if self._spends(job) else 0
        self._lent += share
        return replace(job, slots=slots, tokens=share)

    def _launch(self, job: Job) -> None:
        self._free -= self._slots(job)
        self._in_flight += 1
        # This attempt will see every answer given so far.
        self._answered.discard(job.task)
        self._commands.append(job)

    def _finished(self, job: Job, outcome: Outcome) -> None:
        self._free += self._slots(job)
        self._in_flight -= 1
        self._spent += outcome.tokens
        flow, fault = self._flows[job.task], outcome.fault
        if isinstance(job, Partition):
            self._lent -= job.tokens
            if fault and fault.code == Code.OUT_OF_TOKENS:
                # Only its share is spent. It goes on if the run has more.
                self.issue(replace(job, again=True), first=True)
            elif fault:
                self.halt(fault)
            else:
                flow.absorb(job, outcome)
        elif outcome.state == "waiting":
            self._waiting[job.task] = job
            self._sleep(job, 0 if job.task in self._answered else outcome.seconds)
        elif not fault:
            flow.absorb(job, outcome)
        elif fault.severity == "suspend":
            self.halt(fault)
        elif (
            fault.severity == "transient"
            and isinstance(job, Perform | Reduce)
            and outcome.attempt <= len(flow.vertex.delays)
        ):
            delay = flow.vertex.delays[outcome.attempt - 1]
            self._sleep(replace(job, attempt=outcome.attempt + 1), delay)
        else:
            flow.absorb(job, outcome)

    def _sleep(self, job: Job, seconds: float) -> None:
        if not self._fault:
            self._asleep.add(job)
            self._commands.append(Sleep(job, seconds))

    def _wake(self, job: Job) -> None:
        # An answer wakes a job early, and its timer still fires.
        if job in self._asleep:
            self._asleep.remove(job)
            self.issue(job, first=True)


class PartitionScheduler(Scheduler):
    """Carries one range of items through chained maps, on slots and tokens lent by its parent."""

    def __init__(self, graph: Graph, job: Partition) -> None:
        carried = tuple(vertex for vertex in graph if vertex.id in job.digests)
        super().__init__(carried, Allowance(nodes=0, slots=job.slots, tokens=job.tokens))
        self._job = job
        self._stages = [flow for flow in self._flows.values() if isinstance(flow, Stage)]

    def _flow_type(self, shape: str) -> type[Flow]:
        return Stage

    def _start(self) -> None:
        span = range(self._job.start, self._job.stop)
        for stage in self._stages:
            stage.digest = self._job.digests[stage.vertex.id]
            stage.recall(span)
            if stage.vertex.id == self._job.task:
                stage.offer(span)

    def _finished(self, job: Job, outcome: Outcome) -> None:
        # Failures are read back from the store, and the first time round has paid for them.
        paid = self._job.again and outcome.known
        super()._finished(job, replace(outcome, tokens=0) if paid else outcome)

    def _outcome(self) -> Outcome:
        scores = {stage.vertex.id: stage.score for stage in self._stages}
        return replace(super()._outcome(), scores=scores)

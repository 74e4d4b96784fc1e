"""Events in, commands out. This file decides when a job may start; the machines decide which.

A scheduler always starts from nothing. To recover or resume is to start a new one: activities
answer from the store for work that still counts, so the same decisions lead back to where the
run had got to.
"""

from collections import Counter, defaultdict, deque
from heapq import heappop, heappush
from itertools import count
from math import lcm
from typing import assert_never

from msgspec.structs import replace

from fanfold.orchestration import validity
from fanfold.orchestration.records import Allowance, Fault, Graph, Vertex
from fanfold.orchestration.scheduler.commands import (
    Chunk,
    Close,
    Command,
    End,
    Job,
    Perform,
    Reduce,
    Sleep,
)
from fanfold.orchestration.scheduler.events import Answered, Event, Finished, Halted, Started, Woke
from fanfold.orchestration.scheduler.machine import Machine, SingleMachine
from fanfold.orchestration.scheduler.map_machine import MapMachine, Stage
from fanfold.orchestration.scheduler.outcomes import Deferred, Failed, Outcome, Verdict, Waiting
from fanfold.orchestration.scheduler.reduce_machine import ReduceMachine


class Scheduler:
    def __init__(self, graph: Graph, allowance: Allowance) -> None:
        self.allowance = allowance
        self.nodes = sum(vertex.shape != "map" for vertex in graph)
        self._slot = lcm(*(vertex.pack for vertex in graph))
        """The parts of a slot. The items of a pack share one."""
        self._free = {vertex.pool: allowance.slots * self._slot for vertex in graph}
        self._in_flight = 0
        self._fault: Fault | None = None
        self._abandoned: Fault | None = None
        self._commands: list[Command] = []

        self._queues: dict[str, deque[Job]] = defaultdict(deque)
        self._lines: dict[int, list[tuple[int, int, str]]] = {pool: [] for pool in self._free}
        """For each pool, a heap of the tasks that have a job waiting for a slot."""
        self._arrivals = count()
        self._taken = Counter[str]()
        """The parts of slots that each task has."""
        self._capped: list[str] = []
        """The tasks that have left their line, because they have all that they may take."""
        self._asleep: set[Job] = set()
        self._waiting: dict[str, Job] = {}
        self._answered: set[str] = set()

        self._versions: dict[str, str] = {}
        self._blockers = {vertex.id: len(vertex.inputs) for vertex in graph}
        self._dependants: dict[str, list[str]] = defaultdict(list)
        self._machines = {vertex.id: self._machine(vertex) for vertex in graph}
        for vertex in graph:
            for need in vertex.needs:
                self._dependants[need].append(vertex.id)
            machine, source = self._machines[vertex.id], self._machines.get(vertex.source or "")
            if isinstance(machine, Stage) and isinstance(source, Stage):
                machine.follow(source)

    def _machine(self, vertex: Vertex) -> Machine:
        if vertex.shape == "map":
            return MapMachine(vertex, self)
        return (ReduceMachine if vertex.shape == "tree" else SingleMachine)(vertex, self)

    def handle(self, event: Event) -> list[Command]:
        match event:
            case Finished(job, outcome):
                self._take_slots(job, -1)
                self._in_flight -= 1
                while self._capped:
                    self._line_up(self._capped.pop(0))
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
            self._commands.append(End(self._verdict()))
        commands, self._commands = self._commands, []
        return commands

    def _start(self) -> None:
        for machine in self._machines.values():
            if not machine.vertex.inputs:
                self._begin(machine)

    def _verdict(self) -> Verdict:
        fault = self._fault or self._abandoned
        assert fault or all(each.done for each in self._machines.values()), "a task was lost"
        return Verdict.of(fault)

    # What machines ask of the scheduler.

    def issue(self, job: Job, *, first: bool = False) -> None:
        """Start a job as soon as it may."""
        # Closing only records work that is done, so even a halted run does it.
        if self._fault and not isinstance(job, Close):
            return
        if not self._needs_slot(job):
            self._launch(job)
            return
        queue = self._queues[job.task]
        if not queue:
            self._line_up(job.task)
        (queue.appendleft if first else queue.append)(job)

    def settle(self, task: str, version: str) -> None:
        """A task has ended, with this version of its result."""
        self._versions[task] = version
        for dependant in self._dependants[task]:
            self.unblock(dependant)

    def unblock(self, task: str) -> None:
        self._blockers[task] -= 1
        if not self._blockers[task]:
            self._begin(self._machines[task])

    def abandon(self, fault: Fault) -> None:
        """A task will never settle, so its dependants never begin. All other work goes on."""
        self._abandoned = self._abandoned or fault

    def halt(self, fault: Fault) -> None:
        """Start nothing more, and end once the work in flight has finished and is kept."""
        # The first fault stands, unless it only suspends the run and a later one fails it.
        if not self._fault or (self._fault.severity == "suspend" and fault.severity != "suspend"):
            self._fault = fault

    # Jobs, from queue to outcome.

    def _begin(self, machine: Machine) -> None:
        vertex = machine.vertex
        inputs = [self._versions[need] for need in vertex.needs]
        if vertex.source:
            inputs.append(self._machines[vertex.source].digest)
        machine.digest = validity.task_digest(vertex.id, inputs)
        machine.begin()

    def _needs_slot(self, job: Job) -> bool:
        if isinstance(job, Chunk):
            return job.group is not None  # Otherwise every group would be read at once.
        calls = self._machines[job.task].vertex.type not in ("wait", "approval")
        return calls and isinstance(job, Perform | Reduce)

    def _take_slots(self, job: Job, sign: int) -> None:
        if self._needs_slot(job):
            self._free[self._machines[job.task].vertex.pool] -= sign * self._parts(job)
            self._taken[job.task] += sign * self._parts(job)

    def _parts(self, job: Job) -> int:
        return self._slot // self._machines[job.task].vertex.pack

    def _line_up(self, task: str) -> None:
        # Tasks take turns, so a big map starves no other branch. Earlier stages go first: an item
        # that starts late with all its stages ahead would run alone at the end.
        machine = self._machines[task]
        heappush(self._lines[machine.vertex.pool], (machine.depth, next(self._arrivals), task))

    def _dispatch(self) -> None:
        for pool, line in self._lines.items():
            while line and self._free[pool] and not self._fault:
                task = line[0][2]
                queue = self._queues[task]
                if self._is_capped(queue[0]):
                    self._capped.append(heappop(line)[2])
                    continue
                if not (job := self._admit(queue[0])):
                    break
                heappop(line)
                queue.popleft()
                if queue:
                    self._line_up(task)
                self._launch(job)

    def _is_capped(self, job: Job) -> bool:
        most = self._machines[job.task].vertex.slots
        return bool(most and self._taken[job.task] >= most * self._slot)

    def _admit(self, job: Job) -> Job | None:
        """The job as it is to be launched, or None if too little is free for it."""
        return job if self._free[self._machines[job.task].vertex.pool] >= self._parts(job) else None

    def _launch(self, job: Job) -> None:
        self._take_slots(job, 1)
        self._in_flight += 1
        # This attempt will see every answer given so far.
        self._answered.discard(job.task)
        self._commands.append(job)

    def _finished(self, job: Job, outcome: Outcome) -> None:
        machine = self._machines[job.task]
        delays = machine.vertex.delays
        match outcome:
            case Waiting(seconds):
                self._waiting[job.task] = job
                self._sleep(job, 0 if job.task in self._answered else seconds)
            case Deferred() if not self._fault:
                # It keeps its slot, or the next item would start only to wait as well.
                self._launch(job)
            case Deferred():
                pass
            case Failed(Fault(severity="suspend") as fault):
                self.halt(fault)
            case Failed(Fault(severity="transient"), attempt) if isinstance(
                job, Perform | Reduce
            ) and attempt <= len(delays):
                self._sleep(replace(job, attempt=attempt + 1), delays[attempt - 1])
            case _:
                machine.absorb(job, outcome)

    def _sleep(self, job: Job, seconds: float) -> None:
        if not self._fault:
            self._asleep.add(job)
            self._commands.append(Sleep(job, seconds))

    def _wake(self, job: Job) -> None:
        # An answer wakes a job early, and its timer still fires.
        if job in self._asleep:
            self._asleep.remove(job)
            self.issue(job, first=True)

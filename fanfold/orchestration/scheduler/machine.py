"""Each task has a state machine, which knows the jobs that its shape of task consists of."""

from abc import ABC, abstractmethod
from typing import Protocol

from fanfold.orchestration import validity
from fanfold.orchestration.records import Allowance, Fault, Vertex
from fanfold.orchestration.scheduler.commands import Job, Perform
from fanfold.orchestration.scheduler.outcomes import Failed, Outcome


class Host(Protocol):
    """The scheduler, as a machine sees it."""

    allowance: Allowance
    nodes: int

    def issue(self, job: Job, *, first: bool = False) -> None: ...
    def settle(self, task: str, version: str) -> None: ...
    def unblock(self, task: str) -> None: ...
    def abandon(self, fault: Fault) -> None: ...
    def halt(self, fault: Fault) -> None: ...


class Machine(ABC):
    def __init__(self, vertex: Vertex, host: Host) -> None:
        self.vertex = vertex
        self.host = host
        self.digest = ""
        """The scheduler sets it once the task's inputs have ended."""
        self.done = False

    @property
    def depth(self) -> int:
        """How many maps an item passes through before it reaches this task."""
        return 0

    @abstractmethod
    def begin(self) -> None: ...

    @abstractmethod
    def absorb(self, job: Job, outcome: Outcome) -> None:
        """Take a job's last outcome. Its retries and waits are over."""

    def tolerates(self, fault: Fault) -> bool:
        return self.vertex.continue_on_error and fault.severity != "fatal"

    def end(self, fault: Fault | None, checksum: int = 0) -> None:
        # The severity decides, not the code: in older histories a refusal is terminal, and halts.
        if fault and fault.severity == "blocking":
            self.host.abandon(fault)
        elif fault and not self.tolerates(fault):
            self.host.halt(fault)
        else:
            self.done = True
            self.host.settle(self.vertex.id, validity.result_version(self.digest, fault, checksum))


class SingleMachine(Machine):
    """A task that is one node."""

    def begin(self) -> None:
        self.host.issue(Perform(self.vertex.id, self.digest))

    def absorb(self, job: Job, outcome: Outcome) -> None:
        self.end(outcome.fault if isinstance(outcome, Failed) else None)

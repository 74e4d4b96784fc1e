"""What the history of a task hub or of Temporal holds.

Runs in flight replay it, so a new field needs a default, and a renamed one keeps its `name`.
"""

from typing import Any

from msgspec import Struct, field, to_builtins

from fanfold.orchestration.records import Allowance, Graph, Run
from fanfold.orchestration.scheduler.commands import Activity
from fanfold.orchestration.scheduler.outcomes import Verdict

Payload = dict[str, Any]
"""A message as an SDK carries it."""

BEGIN = "fanfold_begin"
EXECUTE = "fanfold_execute"
FINISH = "fanfold_finish"
SIGNAL = "fanfold_news"


def payload_of(message: Struct) -> Payload:
    payload: Payload = to_builtins(message)
    return payload


class Ticket(Struct, frozen=True):
    """One epoch of one run."""

    run: str
    epoch: int
    created: float
    """It tells the run from a pruned one with the same key, which the server may still hold."""

    @classmethod
    def of(cls, run: Run) -> "Ticket":
        return cls(run.id, run.epoch, run.created)

    @property
    def instance(self) -> str:
        return f"{self.run}.{self.epoch}"

    def admits(self, run: Run) -> bool:
        return run.is_active_in(self.epoch) and run.created == self.created


class SchedulerInput(Struct, frozen=True):
    """What a run's scheduler starts from."""

    graph: Graph
    allowance: Allowance
    spent: int = 0
    """Only histories of format version 1 have it."""


class Assignment(Struct, frozen=True):
    ticket: Ticket
    job: Activity


class Ending(Struct, frozen=True):
    ticket: Ticket
    verdict: Verdict = field(name="outcome")


class Signal(Struct, frozen=True, omit_defaults=True):
    """Told to a driver from outside. Telling it twice does no harm."""

    stopped: bool = False
    answers: dict[str, str] = {}
    """The task of each request that has been answered."""

"""What an engine tells its scheduler has happened."""

from msgspec import Struct

from fanfold.orchestration.records import Fault
from fanfold.orchestration.scheduler.commands import Job
from fanfold.orchestration.scheduler.outcomes import Outcome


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
    """The run was stopped from outside, and no more work is to be started."""

    fault: Fault


Event = Started | Finished | Woke | Answered | Halted

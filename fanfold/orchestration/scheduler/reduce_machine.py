"""A `reduce`: level after level of batches, until one call covers a whole level."""

from msgspec.structs import replace

from fanfold.codes import Code
from fanfold.errors import Failure
from fanfold.orchestration.records import Fault, Vertex
from fanfold.orchestration.scheduler.commands import Close, Job, Pack, Reduce
from fanfold.orchestration.scheduler.machine import Host, Machine
from fanfold.orchestration.scheduler.outcomes import Failed, Outcome, Packed, Split


class ReduceMachine(Machine):
    def __init__(self, vertex: Vertex, host: Host) -> None:
        super().__init__(vertex, host)
        self._width = 0
        """How many items the level has."""
        self._calls = 0
        self._parts: list[int] = []
        """Where each of the level's completed calls starts."""
        self._stalls = 0
        self._failed = False

    def begin(self) -> None:
        self.host.issue(Pack(self.vertex.id, self.digest))

    def absorb(self, job: Job, outcome: Outcome) -> None:
        match job, outcome:
            case Reduce() as call, _:
                self._reduced(call, outcome)
            case Pack(level=level), Packed(batches, digest):
                self._width, self._calls, self._parts = batches[-1][1], len(batches), []
                for start, stop in batches:
                    final = len(batches) == 1
                    self.host.issue(Reduce(job.task, digest, level, start, start, stop, final))
            case _, Failed(fault):
                self.end(fault)
            case _:
                self.end(None)

    def _reduced(self, job: Reduce, outcome: Outcome) -> None:
        if self._failed:
            return
        if isinstance(outcome, Failed):
            self._fail(outcome.fault)
        elif isinstance(outcome, Split):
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
        # A level that merged nothing may still have shortened its items. If the next one merges
        # nothing either, the tree would never end.
        self._stalls = self._stalls + 1 if len(self._parts) >= self._width else 0
        if self._stalls < 2:
            self.host.issue(Pack(self.vertex.id, self.digest, level, tuple(sorted(self._parts))))
            return
        message = (
            f"{self._width:,} partial results are too long to merge, even in pairs; ask for "
            "shorter answers, or use a model with a larger window"
        )
        self._fail(Fault.of(Failure(Code.REDUCE_TOO_LARGE, message), self.vertex.id))

    def _fail(self, fault: Fault) -> None:
        self._failed = True
        if not self.tolerates(fault):
            self.host.halt(fault)
        self.host.issue(Close(self.vertex.id, self.digest, fault))

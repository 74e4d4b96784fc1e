"""A `reduce`: level after level of chunks, until one call covers a whole level."""

from msgspec.structs import replace

from fanfold.codes import Code
from fanfold.errors import Failure
from fanfold.orchestration.node_id import NodeId
from fanfold.orchestration.records import Fault, Vertex
from fanfold.orchestration.scheduler.commands import Chunk, Close, Job, Reduce
from fanfold.orchestration.scheduler.machine import Host, Machine
from fanfold.orchestration.scheduler.outcomes import Chunked, Failed, Outcome, Split


class Tree:
    """The calls that merge a whole array, or one group of it."""

    def __init__(self, machine: Machine, group: int | None = None) -> None:
        self._machine = machine
        self._task = machine.vertex.id
        self._group = group
        self._width = 0
        """How many items the level has."""
        self._calls = 0
        self._parts: list[int] = []
        """Where each of the level's completed calls starts."""
        self._stalls = 0
        self.failed = False

    def begin(self) -> None:
        self._machine.host.issue(Chunk(self._task, self._machine.digest, group=self._group))

    def absorb(self, job: Job, outcome: Outcome) -> Outcome | None:
        """Returns how the tree has ended, once it has."""
        match job, outcome:
            case Reduce() as call, _:
                self._reduced(call, outcome)
            case Chunk(level=level), Chunked(chunks, digest):
                self._width = chunks[-1][1] - chunks[0][0]
                self._calls, self._parts = len(chunks), []
                call = Reduce(self._task, digest, level, 0, 0, 0, len(chunks) == 1, 1, self._group)
                for start, stop in chunks:
                    self._issue(replace(call, first=start, start=start, stop=stop))
            case _:
                return outcome
        return None

    def _issue(self, job: Job) -> None:
        # A group that has begun goes ahead of those that have not, so groups end one by one.
        self._machine.host.issue(job, first=self._group is not None)

    def _reduced(self, job: Reduce, outcome: Outcome) -> None:
        if self.failed:
            return
        if isinstance(outcome, Failed):
            self._fail(outcome.fault)
        elif isinstance(outcome, Split):
            middle = (job.start + job.stop) // 2
            self._calls += 1
            self._issue(replace(job, stop=middle, final=False, attempt=1))
            self._issue(replace(job, start=middle, final=False, attempt=1))
        elif job.final:
            digest = self._machine.digest
            self._issue(Close(self._task, digest, None, job.level, job.start, self._group))
        else:
            self._parts.append(job.start)
            if len(self._parts) == self._calls:
                self._climb(job.level + 1)

    def _climb(self, level: int) -> None:
        # A level that merged nothing may still have shortened its items. If the next one merges
        # nothing either, the tree would never end.
        self._stalls = self._stalls + 1 if len(self._parts) >= self._width else 0
        if self._stalls < 2:
            parts = tuple(sorted(self._parts))
            self._issue(Chunk(self._task, self._machine.digest, level, parts, self._group))
            return
        message = (
            f"{self._width:,} partial results are too long to merge, even in pairs; ask for "
            "shorter answers, or use a model with a larger window"
        )
        failure = Failure(Code.REDUCE_TOO_LARGE, message)
        self._fail(Fault.of(failure, str(NodeId(self._task, self._group))))

    def _fail(self, fault: Fault) -> None:
        self.failed = True
        if not self._machine.tolerates(fault):
            self._machine.host.halt(fault)
        self._issue(Close(self._task, self._machine.digest, fault, group=self._group))


class ReduceMachine(Machine):
    """A reduce that is one tree. One with `group_by` is a map, with a tree for each item."""

    def __init__(self, vertex: Vertex, host: Host) -> None:
        super().__init__(vertex, host)
        self._tree = Tree(self)

    def begin(self) -> None:
        self._tree.begin()

    def absorb(self, job: Job, outcome: Outcome) -> None:
        if ending := self._tree.absorb(job, outcome):
            self.end(ending.fault if isinstance(ending, Failed) else None)

"""A `for_each`. Over another map's result, it takes each item as soon as that map has ended it."""

from collections.abc import Iterator

from msgspec import Struct, field

from fanfold.budgets import over_max_nodes
from fanfold.codes import Code
from fanfold.errors import Failure
from fanfold.orchestration import validity
from fanfold.orchestration.records import Fault, Vertex
from fanfold.orchestration.scheduler.commands import Close, Expand, Job, Perform, Recall, TreeJob
from fanfold.orchestration.scheduler.machine import Host, Machine
from fanfold.orchestration.scheduler.outcomes import Expanded, Failed, Outcome, Recalled, Skipped
from fanfold.orchestration.scheduler.reduce_machine import Tree

INHERITED = (Code.UPSTREAM_FAILED, Code.FILE_UNREADABLE)
"""Such an item had failed before it reached the map, and the run has already gone on without it."""


class Score(Struct):
    """How some items of one map ended."""

    completed: int = 0
    skipped: int = 0
    failed: int = 0
    checksum: int = field(default=0, name="missing")
    """The sum of `validity.failure_checksum` over the failed ones."""

    def add(self, other: "Score") -> None:
        self.completed += other.completed
        self.skipped += other.skipped
        self.failed += other.failed
        self.checksum += other.checksum


class Stage(Machine):
    """Performs a map's items as they are offered, and offers each on to the maps that follow."""

    def __init__(self, vertex: Vertex, host: Host) -> None:
        super().__init__(vertex, host)
        self.source: Stage | None = None
        self.followers: list[Stage] = []
        self.score = Score()
        self.width = 0
        self._completed: set[int] | None = None
        """The items that earlier epochs completed. Offers are held until these are known."""
        self._held: list[range] = []
        self._trees: dict[int, Tree] = {}

    def follow(self, source: "Stage") -> None:
        self.source = source
        source.followers.append(self)

    @property
    def depth(self) -> int:
        return self.source.depth + 1 if self.source else 0

    def chain(self) -> Iterator["Stage"]:
        """This map and all that follow it, sources first."""
        yield self
        for follower in self.followers:
            yield from follower.chain()

    def recall(self, span: range) -> None:
        self.host.issue(Recall(self.vertex.id, self.digest, span.start, span.stop))

    def open(self, completed: set[int]) -> None:
        self._completed = completed
        held, self._held = self._held, []
        for span in held:
            self.offer(span)
        self.review()

    def offer(self, span: range) -> None:
        if self._completed is None:
            self._held.append(span)
        else:
            self.perform(span, self._completed)

    def perform(self, span: range, completed: set[int]) -> None:
        for index in span:
            if index in completed:
                self._pass_on(index, Score(completed=1))
            elif self.vertex.has_trees:
                self._trees[index] = Tree(self, index)
                self._trees[index].begin()
            else:
                self.host.issue(Perform(self.vertex.id, self.digest, index))

    def absorb(self, job: Job, outcome: Outcome) -> None:
        if isinstance(outcome, Recalled):
            self.open({index for span in outcome.completed for index in range(*span)})
        elif isinstance(job, TreeJob) and job.group is not None:
            if ending := (tree := self._trees[job.group]).absorb(job, outcome):
                if not tree.failed:  # A failed tree may still have calls in flight.
                    del self._trees[job.group]
                self._ended(job.group, ending)
        else:
            assert isinstance(job, Perform) and job.index is not None
            self._ended(job.index, outcome)

    def _ended(self, index: int, outcome: Outcome) -> None:
        match outcome:
            case Skipped():
                self._pass_on(index, Score(skipped=1))
            case Failed(fault) if self.tolerates(fault) or fault.code in INHERITED:
                checksum = validity.failure_checksum(index, fault)
                self._pass_on(index, Score(failed=1, checksum=checksum))
            case Failed(fault):
                self.host.halt(fault)
            case _:
                self._pass_on(index, Score(completed=1))

    def _pass_on(self, index: int, score: Score) -> None:
        self.count(score)
        for follower in self.followers:
            follower.offer(range(index, index + 1))

    def count(self, score: Score) -> None:
        self.score.add(score)
        self.review()

    @property
    def all_counted(self) -> bool:
        ended = self.score.completed + self.score.skipped + self.score.failed
        return self._completed is not None and ended == self.width

    def review(self) -> None:
        self.done = self.all_counted


class MapMachine(Stage):
    """A whole map: expanded, performed item by item, judged and closed."""

    _closing = False

    def begin(self) -> None:
        if self.source:
            self._widen(self.source.width)
        room = (self.host.allowance.nodes - self.host.nodes) // len(list(self.chain()))
        self.host.issue(Expand(self.vertex.id, self.digest, room, self.width))

    def _widen(self, width: int) -> None:
        self.width = width
        for follower in self.followers:
            self.host.unblock(follower.vertex.id)

    def absorb(self, job: Job, outcome: Outcome) -> None:
        match job, outcome:
            case Expand(), Expanded() as expanded:
                self._expanded(expanded)
            case Expand(), Failed(fault):
                self.host.halt(fault)
            case Close(fault=ending, group=None), _:
                self.end(ending, self.score.checksum)
            case _:
                super().absorb(job, outcome)

    def _expanded(self, outcome: Expanded) -> None:
        if not self.source:
            # The maps that follow are counted now, before the first of their items is paid for.
            stages = len(list(self.chain()))
            self.host.nodes += outcome.width * stages
            if self.host.nodes > self.host.allowance.nodes:
                self._fail(self._too_many(outcome.width))
                return
            self._widen(outcome.width)
            self.offer(range(self.width))
        elif not outcome.width:  # It is in a round that does not run.
            self.width, self._held = 0, []
        if outcome.begun:
            self.recall(range(self.width))
        else:
            self.open(set())

    def _too_many(self, width: int) -> Failure:
        nodes, allowance = self.host.nodes, self.host.allowance
        over = over_max_nodes(nodes, allowance.nodes, allowance.tokens)
        failure = Failure(Code.TOO_MANY_NODES, f"{width:,} items {over}")
        failure.needed = nodes
        return failure

    def review(self) -> None:
        if self._closing:
            return
        failed, tried = self.score.failed, self.width - self.score.skipped
        inherited = self.source.score.failed if self.source else self.vertex.failed_rows
        # A map that skipped all but its source's failures has not failed by itself.
        if failed == tried and failed > inherited:
            self._fail(Failure(Code.ALL_ITEMS_FAILED, f"all {failed:,} items failed"))
        elif failed and (tried - failed) / tried < self.vertex.min_success:
            # No outcome of the remaining items could fix this, so they are not paid for.
            message = f"{failed:,} of {tried:,} items failed, and min_success is "
            self._fail(Failure(Code.MIN_SUCCESS_MISSED, f"{message}{self.vertex.min_success:g}"))
        elif self.all_counted:
            self._closing = True
            self.host.issue(Close(self.vertex.id, self.digest))

    def _fail(self, failure: Failure) -> None:
        self._closing = True
        fault = Fault.of(failure, self.vertex.id)
        self.host.halt(fault)
        self.host.issue(Close(self.vertex.id, self.digest, fault))

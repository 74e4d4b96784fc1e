"""What has failed on the way to a task. A specialist is told of it, and so is a result's reader."""

from collections import defaultdict
from collections.abc import AsyncIterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

from fanfold.inputs import FailedRow, Omissions
from fanfold.orchestration.activities.collections import Results
from fanfold.orchestration.records import Graph, Node, Run, Vertex
from fanfold.orchestration.stores.protocols import Store
from fanfold.policy.groups import OF_A_FAILED_ENTRY, group_of, reads_only
from fanfold.policy.plan import AgentTask, CallTask, Task
from fanfold.policy.references import INPUT, data_fields, lineage, roots, row_source
from fanfold.policy.templates import Reference, Template
from fanfold.values import key_of

WHOLE = b""
"""In place of a group's key, it stands for every group."""


class Gap(NamedTuple):
    origin: str
    """The task in which something failed, or `INPUT`."""
    failed: Sequence[Node | FailedRow]
    """It is empty if the input's rows are all there, but lack something themselves."""
    own: bool = False
    """Whether they are the very items that the task reduces."""
    group: bytes = WHOLE


@dataclass(frozen=True)
class Partial:
    """Which of a task's rows were made from something that has a gap."""

    groups: frozenset[bytes]

    def has(self, source: Any) -> bool:
        """A row that began as a group has the source `{group}`."""
        if not self.groups or WHOLE in self.groups:
            return bool(self.groups)
        return key_of(source["group"]) in self.groups


class Gaps:
    def __init__(
        self,
        store: Store,
        run: Run,
        tasks: Mapping[str, Task],
        graph: Graph,
        results: Results,
        omissions: Omissions,
    ) -> None:
        self._store = store
        self._run = run
        self._tasks = tasks
        self._graph = graph
        self._results = results
        self.omissions = omissions

    @cached_property
    def _lineages(self) -> dict[str, set[str]]:
        """It is traced once for the run, or each link of a chain would walk all those before it."""
        fallible = {
            each.id for each in self._graph if each.shape == "map" or each.continue_on_error
        }
        return lineage(self._tasks, fallible | {INPUT}, rows=False)

    async def behind(self, task: Task) -> list[Gap]:
        """The gaps in what a task reads, those among its own items first."""
        reduced = task.reduce if isinstance(task, AgentTask) else None
        gaps = [gap async for gap in self._behind(data_fields(task), reduced)]
        gaps.sort(key=lambda gap: not gap.own)
        return [each for gap in gaps for each in await self._by_group(task, gap)]

    async def origins(self, name: str) -> list[str]:
        """Where something failed on the way to a task's result, if the result does not show it."""
        gaps = self._behind([str(Reference(name, ()))])
        return [*dict.fromkeys([gap.origin async for gap in gaps if gap.origin != name])]

    async def partial(self, name: str) -> Partial:
        """A map's row does not lack its failed neighbours, but only what its own item lacks."""
        task, groups = self._tasks[name], set[bytes]()
        while isinstance(task, CallTask) and task.for_each is not None:
            source = row_source(task.for_each, self._tasks)
            fields = data_fields(task, but="for_each" if source else None)
            groups.update([WHOLE async for _ in self._behind(fields)])
            if not source or source == INPUT:
                return Partial(frozenset(groups))
            task = self._tasks[source]
        return Partial(frozenset(groups.union(gap.group for gap in await self.behind(task))))

    async def _behind(self, fields: list[Any], reduced: str | None = None) -> AsyncIterator[Gap]:
        names = {name for root in roots(*fields) for name in self._lineages[root]}
        own = row_source(reduced, self._tasks)
        for vertex in (each for each in self._graph if each.id in names) if names else ():
            if failed := await self._failed(vertex):
                yield Gap(vertex.id, failed, vertex.id == own)
        if INPUT in names and self.omissions.failed:
            yield Gap(INPUT, self.omissions.failed, own == INPUT)
        if INPUT in names and self.omissions.partial:
            yield Gap(INPUT, ())

    async def _failed(self, vertex: Vertex) -> list[Node]:
        if vertex.shape == "map":
            return [node async for node in (await self._results.of_map(vertex.id)).missing()]
        node = await self._store.nodes.get(self._run.id, vertex.id)
        return [node] if node and node.fault else []

    async def _by_group(self, task: Task, gap: Gap) -> list[Gap]:
        """Where the failed items' groups are known, each group has only its own."""
        if not (gap.own and isinstance(task, AgentTask) and task.group_by):
            return [gap]
        group_by, groups = Template(task.group_by), defaultdict[bytes, list[Any]](list)
        result = None if gap.origin == INPUT else await self._results.of_map(gap.origin)
        for each in gap.failed:
            if isinstance(each, FailedRow):
                item, known = each.source, each.source.keys()
            else:
                assert result
                item = await result.entry(each.index or 0, None, sources=True)
                known = OF_A_FAILED_ENTRY
            if not reads_only(task.group_by, known):
                return [gap]
            groups[key_of(group_of(group_by, item))].append(each)
        return [gap._replace(failed=failed, group=key) for key, failed in groups.items()]

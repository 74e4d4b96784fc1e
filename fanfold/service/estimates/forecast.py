"""How many calls a plan will make on an input. Its splits and queries are free, and so are run."""

from collections.abc import AsyncIterator, Iterator
from contextlib import suppress
from graphlib import TopologicalSorter
from typing import Any, NamedTuple

from typing_extensions import TypedDict

from fanfold.budgets import over_max_nodes
from fanfold.codes import Code
from fanfold.concurrency import cooperatively
from fanfold.data.queries.query import BadValue
from fanfold.errors import Failure, Invalid, Problem
from fanfold.inputs import FailedRow, Omissions
from fanfold.orchestration.activities import reduce_items, tables
from fanfold.orchestration.activities.collections import Collection, Entries
from fanfold.orchestration.activities.resolver import Resolver
from fanfold.orchestration.records import State
from fanfold.policy.expand import ExpandedPlan
from fanfold.policy.owner import OwnerPolicy
from fanfold.policy.plan import AgentTask, CallTask, EarlierTask, QueryTask, SplitTask, Task, is_map
from fanfold.policy.references import INPUT, dependencies, mapped, referenced, with_later
from fanfold.policy.rounds import written_paths
from fanfold.policy.templates import Entry, Template
from fanfold.specialists.prompt import Prompt
from fanfold.values import decode, key_of


class Calls(TypedDict):
    """A task's calls of its specialist or tool. With tools, one call takes several requests."""

    least: int
    most: int | None
    """None if that depends on an answer."""


def in_all(calls: list[Calls]) -> Calls:
    most = [each["most"] for each in calls]
    least = sum(each["least"] for each in calls)
    return Calls(least=least, most=None if None in most else sum(filter(None, most)))


class Forecast(NamedTuple):
    calls: Calls
    prompts: list[Prompt]
    """Those of a map's items, or of a single call, if they depend on no answer."""


async def forecast(
    plan: ExpandedPlan, policy: OwnerPolicy, input: Any, omissions: Omissions
) -> dict[str, Forecast]:
    """Each task's calls if none fails. Raises `Invalid` for what would fail the run."""
    known, calls = Known(plan, policy, input, omissions), {}
    for path, task in known.in_order():
        try:
            if isinstance(task, CallTask):
                calls[task.id] = await known.foresee(task)
            elif isinstance(task, SplitTask | QueryTask):
                with suppress(_Unknown):
                    await known.value(task.id)
        except Failure as failure:
            said = f". {failure.said.splitlines()[0]}" if isinstance(failure, BadValue) else ""
            raise Invalid(Problem(failure.code, path, f"{failure}{said}")) from None
    known.check_nodes()
    return calls


async def check_nodes(
    plan: ExpandedPlan, policy: OwnerPolicy, input: Any, omissions: Omissions
) -> None:
    """Raise `Invalid` if the run is sure to pass `max_nodes`, and might pay before it finds out."""
    known = Known(plan, policy, input, omissions)
    needs = {name: dependencies(task) for name, task in known.tasks.items()}
    paid = {task.id for task in plan.tasks if isinstance(task, CallTask)}
    maps = [task for task in plan.tasks if isinstance(task, CallTask) and is_map(task)]
    heads = (task for task in maps if not mapped(task.for_each, known.tasks))
    # A run counts a chain of maps when it reaches the first, which is in time if all else follows.
    if all(paid <= with_later({head.id}, needs) for head in heads):
        return
    for _, task in known.in_order():
        if isinstance(task, CallTask):
            with suppress(Failure):  # The run will report it.
                await known.count(task)
    known.check_nodes()


class _Unknown(Exception):
    """The value depends on a specialist, a tool or a person."""


class _Unanswered(Entry):
    """An item whose call is taken to complete, with a result that nobody knows yet."""

    __slots__ = ()

    def __getitem__(self, name: str) -> Any:
        if name == "result":
            raise _Unknown
        return super().__getitem__(name)


class _Foreseen(Entries):
    """A map's result as far as it is known. If it is not `exact`, any item may yet be skipped."""

    def __init__(self, items: list[tuple[Any, State]], *, grouped: bool, exact: bool) -> None:
        """`items` has the source and the state of each."""
        self.count, self.exact = len(items), exact
        self.calls = sum(state == "completed" for _, state in items)
        self._items = items
        self._grouped = grouped

    def is_called(self, index: int) -> bool:
        return self._items[index][1] == "completed"

    async def entries(self, span: range, *, sources: bool = False) -> AsyncIterator[Entry]:
        for index in span:
            source, state = self._items[index]
            entry = _Unanswered(source if self._grouped else {}, index=index, status=state)
            entry["result"], entry.source = None, source
            yield entry


class Known(Resolver):
    """The results that can be had without a call."""

    def __init__(
        self, plan: ExpandedPlan, policy: OwnerPolicy, input: Any, omissions: Omissions
    ) -> None:
        super().__init__(plan, omissions)
        self._policy = policy
        self._values = {INPUT: input}
        self._endings: dict[str, State] = {}
        self._columns: dict[str, list[str]] = {}
        self._maps: dict[str, _Foreseen] = {}

    @property
    def policy(self) -> OwnerPolicy:
        return self._policy

    async def value(self, root: str, sources: bool = False) -> Any:
        if root not in self._values:
            if not isinstance(task := self.tasks[root], SplitTask | QueryTask):
                raise _Unknown
            self._values[root] = await self._table(task)
        return self._values[root]

    async def ending(self, task: str) -> State:
        await self.value(task)
        return self._endings.get(task, "completed")

    async def is_reached(self, task: Task) -> bool:
        return True  # Every round is counted, and `foresee` allows for those that may not run.

    async def map_result(self, task: str) -> Entries:
        return self._foreseen(task)

    def _foreseen(self, task: str) -> _Foreseen:
        if task not in self._maps:
            raise _Unknown
        return self._maps[task]

    async def empty_columns(self, query: str) -> list[str]:
        return self._columns.get(query, [])

    async def _table(self, task: SplitTask | QueryTask) -> Any:
        if not await self.holds(task):
            self._endings[task.id] = "skipped"
            return None
        for name in referenced(task.from_):
            await self.value(name)  # A table has every field of its rows, a map's answers included.
        if isinstance(task, SplitTask):
            return decode(await tables.pieces(self, task))
        rows, self._columns[task.id] = await tables.select(self, task)
        return decode(rows)

    def in_order(self) -> Iterator[tuple[str, Task]]:
        paths = dict(written_paths(self.tasks.values()))
        needs = {name: sorted(dependencies(task)) for name, task in self.tasks.items()}
        return ((paths[name], self.tasks[name]) for name in TopologicalSorter(needs).static_order())

    def check_nodes(self) -> None:
        """It names the map that passes the limit, and the nodes of all that have been counted."""
        budget, nodes = self.policy.budget, sum(not is_map(task) for task in self.tasks.values())
        in_all = nodes + sum(each.count for each in self._maps.values())
        for path, task in self.in_order():
            nodes += (width := self._maps[task.id].count if task.id in self._maps else 0)
            if nodes > budget.max_nodes:
                over = over_max_nodes(in_all, budget.max_nodes, budget.max_tokens)
                message = f"{width:,} items {over} in the owner's file, or use fewer items"
                raise Invalid(Problem(Code.TOO_MANY_NODES, path, message))

    async def foresee(self, task: CallTask) -> Forecast:
        calls, prompts = await self._items_asked(task)
        least, most = calls["least"], calls["most"]
        if round := task.in_round:
            least *= round.number == 1 and not getattr(self.tasks[round.gate], "when", None)
        if isinstance(task, AgentTask):
            rounds = task.review.max_rounds if task.review else 1
            least *= task.votes // 2 + 1 + bool(task.review)
            most = most and most * (task.votes + bool(task.review)) * rounds
        return Forecast(Calls(least=least, most=most), prompts)

    async def _items_asked(self, task: CallTask) -> Forecast:
        calls = await self.count(task)
        if isinstance(task, AgentTask) and calls["least"]:
            with suppress(_Unknown):
                await self.schema(task)
        if not isinstance(task, AgentTask) or task.reduce:
            return Forecast(calls, [])
        try:
            prompts = [each async for each in self._prompts(task)]
        except _Unknown:
            return Forecast(
                calls | {"least": min(calls["least"], 1)} if task.distinct else calls, []
            )
        if task.distinct and task.review and Template(task.review.task).reads_item:
            calls["least"] = min(calls["least"], 1)
        elif task.distinct:
            different = len({(each.own, each.files) for each in prompts})
            calls = Calls(least=min(calls["least"], different), most=different)
        return Forecast(calls, prompts)

    async def _prompts(self, task: AgentTask) -> AsyncIterator[Prompt]:
        if task.for_each is None:
            with suppress(Failure):  # The task may be meant for only some inputs.
                yield await self.task_prompt(task)
            return
        if not (result := self._foreseen(task.id)).calls:
            return
        index, items = 0, items_of(await self.collection(task.id, "for_each", task.for_each))
        async for item, _, _ in items:
            if result.is_called(index):
                with suppress(Failure):  # The item will fail without a call.
                    yield await self.task_prompt(task, item=item, index=index)
            index += 1

    async def count(self, task: CallTask) -> Calls:
        if isinstance(task, EarlierTask):
            return Calls(least=0, most=0)
        reduces = isinstance(task, AgentTask) and bool(task.reduce)
        try:
            if is_map(task):
                result = self._maps[task.id] = await self._map(task)
                calls, exact = result.calls, result.exact
            else:
                calls, exact = int(await self.holds(task)), True
        except _Unknown:
            return Calls(least=0, most=None if reduces or is_map(task) else 1)
        # A reduce takes more calls the longer its items are.
        return Calls(least=calls if exact else 0, most=None if reduces and calls else calls)

    async def _map(self, task: CallTask) -> _Foreseen:
        if not (mapped(task.for_each, self.tasks) or await self.wants_map(task)):
            return _Foreseen([], grouped=False, exact=True)
        if isinstance(task, AgentTask) and task.group_by:
            return await self._groups(task)
        collection = await self.collection(task.id, "for_each", task.for_each)
        exact = collection.exact if isinstance(collection, _Foreseen) else True
        items = list[tuple[Any, State]]()
        async for item, source, state in cooperatively(items_of(collection)):
            try:
                if state == "completed" and not await self.holds(task, item=item, index=len(items)):
                    state = "skipped"
            except Failure:
                state = "failed"
            except _Unknown:
                exact = False
            items.append((source, state))
        return _Foreseen(items, grouped=False, exact=exact)

    async def _groups(self, task: AgentTask) -> _Foreseen:
        collection = await self.collection(task.id, "reduce", task.reduce)
        if isinstance(collection, _Foreseen) and not collection.exact:
            raise _Unknown
        # The items' lines would need their answers, and the groups do not depend on the lines.
        lines = reduce_items.lines(self, task.model_copy(update={"each": "${index}"}), collection)
        groups: dict[bytes, tuple[Any, State]] = {}
        async for group, line in cooperatively(lines):
            if line or key_of(group) not in groups:
                groups[key_of(group)] = {"group": group}, "completed" if line else "failed"
        return _Foreseen(list(groups.values()), grouped=True, exact=True)


async def items_of(collection: Collection) -> AsyncIterator[tuple[Any, Any, State]]:
    """Each item of a map, with its source and the state in which it arrives."""
    if isinstance(collection, Entries):
        async for entry in collection.entries(range(collection.count), sources=True):
            yield entry, entry.source, entry["status"]
        return
    async for row in collection.values():
        yield (row, row.source, "failed") if isinstance(row, FailedRow) else (row, row, "completed")

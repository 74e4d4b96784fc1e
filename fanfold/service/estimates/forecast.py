"""How many calls a plan will make on an input. Its splits and queries are free, and so are run."""

from collections.abc import Iterator
from contextlib import suppress
from graphlib import TopologicalSorter
from typing import Any

from typing_extensions import TypedDict

from fanfold.codes import Code
from fanfold.data.queries.query import BadValue, Query, describe, rows_of
from fanfold.data.splitting import split
from fanfold.errors import Failure, Invalid, Problem
from fanfold.inputs import FailedRow, Omissions, in_place
from fanfold.policy import conditions
from fanfold.policy.owner import OwnerPolicy
from fanfold.policy.plan import AgentTask, CallTask, Plan, QueryTask, SplitTask, Task, is_map
from fanfold.policy.plan_shapes import PlanShapes, items_of
from fanfold.policy.references import INPUT, dependencies, mapped, takes_input_rows, with_later
from fanfold.policy.templates import ABSENT, Entry, Reference, Template, whole
from fanfold.values import decode, key_of


class Calls(TypedDict):
    """A task's calls of its specialist or tool. With tools, one call takes several requests."""

    least: int
    most: int | None
    """None if that depends on an answer."""


class _Unknown(Exception):
    """The value depends on a specialist, a tool or a person."""


def forecast(plan: Plan, policy: OwnerPolicy, input: Any, omissions: Omissions) -> dict[str, Calls]:
    """Each task's calls if none fails. Raises `Invalid` for what would fail the run."""
    known, calls = _Known(plan, policy, input, omissions), {}
    for path, task in known.in_order():
        try:
            if isinstance(task, CallTask):
                calls[task.id] = known.count(task)
            elif isinstance(task, SplitTask | QueryTask):
                with suppress(_Unknown):
                    known.value(task.id)
        except Failure as failure:
            said = f". {failure.said.splitlines()[0]}" if isinstance(failure, BadValue) else ""
            raise Invalid(Problem(failure.code, path, f"{failure}{said}")) from None
        known.check_nodes(path, task)
    return calls


def check_nodes(plan: Plan, policy: OwnerPolicy, input: Any, omissions: Omissions) -> None:
    """Raise `Invalid` if the run is sure to pass `max_nodes`, and might pay before it finds out."""
    tasks = {task.id: task for task in plan.tasks}
    needs = {name: dependencies(task) for name, task in tasks.items()}
    paid = {name for name, task in tasks.items() if isinstance(task, CallTask)}
    heads = (t for t in plan.tasks if is_map(t) and not mapped(getattr(t, "for_each", 0), tasks))
    # A run counts a chain of maps when it reaches the first, which is in time if all else follows.
    if all(paid <= with_later({head.id}, needs) for head in heads):
        return
    known = _Known(plan, policy, input, omissions)
    for path, task in known.in_order():
        if isinstance(task, CallTask) and is_map(task):
            with suppress(Failure):  # The run will report it.
                known.count(task)
            known.check_nodes(path, task)


class _Known:
    def __init__(self, plan: Plan, policy: OwnerPolicy, input: Any, omissions: Omissions) -> None:
        self._tasks = {task.id: task for task in plan.tasks}
        self._shapes = PlanShapes(self._tasks, policy, input, describe)
        self._failed_rows = omissions.failed
        self._values = {INPUT: input}
        self._nodes = sum(not is_map(task) for task in plan.tasks)
        self._max_nodes = policy.budget.max_nodes
        self._widths: dict[str, int] = {}
        self._entries: dict[str, tuple[list[Entry], list[Entry]]] = {}
        """Each map's entries that are sure to need a call, and those that may need one."""

    def in_order(self) -> Iterator[tuple[str, Task]]:
        paths = {name: f"tasks[{position}]" for position, name in enumerate(self._tasks)}
        needs = {name: sorted(dependencies(task)) for name, task in self._tasks.items()}
        return (
            (paths[name], self._tasks[name]) for name in TopologicalSorter(needs).static_order()
        )

    def check_nodes(self, path: str, task: Task) -> None:
        self._nodes += (width := self._widths.get(task.id, 0))
        if self._nodes > self._max_nodes:
            message = (
                f"{width:,} items would make {self._nodes:,} nodes, over workflows.max_nodes "
                f"({self._max_nodes:,}); raise that in the file of the plan's owner, or use "
                "fewer items"
            )
            raise Invalid(Problem(Code.TOO_MANY_NODES, path, message))

    def value(self, root: str) -> Any:
        """The input, or the result of a split or a query. That of a skipped one is None."""
        if root not in self._values:
            if not isinstance(task := self._tasks.get(root), SplitTask | QueryTask):
                raise _Unknown
            self._values[root] = self._table(task) if self._holds(task) else None
        return self._values[root]

    def _table(self, task: SplitTask | QueryTask) -> Any:
        given = self._fill(Template(task.from_))
        if isinstance(task, SplitTask):
            return list(split(rows_of(given), task.field, task.tokens))
        with Query(task.sql, self._shapes.tables(task)) as query:
            for name, value in given.items():
                query.add(name, rows_of(value))
            return decode(query.run())

    def _holds(self, task: Task) -> bool:
        if not (when := getattr(task, "when", None)):
            return True
        return not self._is_skipped(when.ref) and conditions.holds(
            when, self._fill(Template(when.ref))
        )

    def _is_skipped(self, field: Any) -> bool:
        """Whether the field leads into a split or a query that is skipped."""
        reference = whole(field)
        return bool(reference and reference.root != INPUT and self.value(reference.root) is None)

    def count(self, task: CallTask) -> Calls:
        reduces = isinstance(task, AgentTask) and bool(task.reduce)
        try:
            if not (task.when and Template(task.when.ref).reads_item) and not self._holds(task):
                self._entries[task.id] = [], []
                return Calls(least=0, most=0)
            if not is_map(task):
                return Calls(least=1, most=None if reduces else 1)
            sure, maybe = self._groups(task) if reduces else self._items(task)
        except _Unknown:
            return Calls(least=0, most=None if reduces or is_map(task) else 1)
        self._entries[task.id] = sure, maybe
        return Calls(least=len(sure), most=None if reduces else len(sure) + len(maybe))

    def _items(self, task: CallTask) -> tuple[list[Entry], list[Entry]]:
        sure, maybe = self._array(task)
        source = mapped(task.for_each, self._tasks)
        self._widths[task.id] = self._widths.get(source, 0) if source else len(sure)
        if takes_input_rows(task.for_each, self._tasks) and not self._is_skipped(task.for_each):
            self._widths[task.id] += len(self._failed_rows)
        if not task.when:
            return sure, maybe
        when, ref = task.when, Template(task.when.ref)

        def is_wanted(value: Any) -> bool:
            with suppress(Failure):  # The item will fail without a call.
                return conditions.holds(when, value)
            return False

        def wanted(entries: list[Entry]) -> list[Entry]:
            return [each for each in entries if is_wanted(self._for(ref, each, source))]

        try:
            return wanted(sure), wanted(maybe)
        except _Unknown:
            return [], sure + maybe

    def _groups(self, task: CallTask) -> tuple[list[Entry], list[Entry]]:
        assert isinstance(task, AgentTask)
        source, group_by = mapped(task.reduce, self._tasks), Template(task.group_by)
        sure, maybe = self._array(task)
        if maybe:
            raise _Unknown
        groups = {key_of(g): g for g in (self._for(group_by, each, source) for each in sure)}
        self._widths[task.id] = len(groups)
        return _entries([{"group": group} for group in groups.values()]), []

    def _array(self, task: CallTask) -> tuple[list[Entry], list[Entry]]:
        if source := mapped(items_of(task), self._tasks):
            if source not in self._entries:
                raise _Unknown
            return self._entries[source]
        if self._is_skipped(items_of(task)):
            return [], []
        if not isinstance(array := self._fill(Template(items_of(task))), list):
            raise Failure(Code.NOT_AN_ARRAY, f"{items_of(task)} is not an array")
        if self._failed_rows and whole(items_of(task)) == Reference(INPUT, ()):
            array = in_place(array, self._failed_rows)
        return [each for each in _entries(array) if not isinstance(each.source, FailedRow)], []

    def _for(self, template: Template, entry: Entry, of_map: str | None) -> Any:
        return self._fill(template, item=entry if of_map else entry.source, index=entry["index"])

    def _fill(self, template: Template, **given: Any) -> Any:
        values = {
            each: each.find(given[each.root] if each.root in given else self.value(each.root))
            for each in template.references
        }
        if any(value is ABSENT for value in values.values()):
            raise _Unknown
        return template.fill(values)


def _entries(sources: list[Any]) -> list[Entry]:
    entries = [Entry(index=index) for index in range(len(sources))]
    for entry, source in zip(entries, sources, strict=True):
        entry.source = source
    return entries

"""How many calls a plan will make on an input. Its splits and queries are free, and so are run."""

from contextlib import suppress
from graphlib import TopologicalSorter
from typing import Any

from typing_extensions import TypedDict

from fanfold.codes import Code
from fanfold.data.queries.query import BadValue, Query, describe, rows_of
from fanfold.data.splitting import split
from fanfold.errors import Failure, Invalid, Problem
from fanfold.policy import conditions
from fanfold.policy.owner import OwnerPolicy
from fanfold.policy.plan import AgentTask, CallTask, Plan, QueryTask, SplitTask, Task, is_map
from fanfold.policy.plan_shapes import PlanShapes, items_of
from fanfold.policy.references import dependencies, mapped
from fanfold.policy.templates import ABSENT, Entry, Template
from fanfold.values import decode, key_of


class Calls(TypedDict):
    """A task's calls of its specialist or tool. With tools, one call takes several requests."""

    least: int
    most: int | None
    """None if that depends on an answer."""


class _Unknown(Exception):
    """The value depends on a specialist, a tool or a person."""


def forecast(plan: Plan, policy: OwnerPolicy, input: Any) -> dict[str, Calls]:
    """Each task's calls. Raises `Invalid` for what would fail the run, such as too many nodes."""
    tasks = {task.id: task for task in plan.tasks}
    order = TopologicalSorter({name: sorted(dependencies(task)) for name, task in tasks.items()})
    known = _Known(PlanShapes(tasks, policy, input, describe))
    calls, nodes = {}, sum(not is_map(task) for task in plan.tasks)
    for name in order.static_order():
        task, path = tasks[name], f"tasks[{list(tasks).index(name)}]"
        try:
            if isinstance(task, CallTask):
                calls[name] = known.count(task)
            elif isinstance(task, SplitTask | QueryTask):
                with suppress(_Unknown):
                    known.values[name] = known.table(task) if known.holds(task) else []
        except Failure as failure:
            said = f". {failure.said.splitlines()[0]}" if isinstance(failure, BadValue) else ""
            raise Invalid(Problem(failure.code, path, f"{failure}{said}")) from None
        if (nodes := nodes + known.widths.get(name, 0)) > (most := policy.budget.max_nodes):
            message = (
                f"{known.widths.get(name, 0):,} items would make {nodes:,} nodes, over "
                f"workflows.max_nodes ({most:,}); raise that in the file of the plan's "
                "owner, or use fewer items"
            )
            raise Invalid(Problem(Code.TOO_MANY_NODES, path, message))
    return calls


class _Known:
    def __init__(self, shapes: PlanShapes) -> None:
        self._shapes = shapes
        self.values = {"input": shapes.input}
        self.widths: dict[str, int] = {}
        self._entries: dict[str, tuple[list[Entry], list[Entry]]] = {}
        """Each map's entries that are sure to need a call, and those that may need one."""

    def table(self, task: SplitTask | QueryTask) -> Any:
        given = self._fill(Template(task.from_))
        if isinstance(task, SplitTask):
            return list(split(rows_of(given), task.field, task.tokens))
        with Query(task.sql, self._shapes.tables(task)) as query:
            for name, value in given.items():
                query.add(name, rows_of(value))
            return decode(query.run())

    def holds(self, task: Task) -> bool:
        when = getattr(task, "when", None)
        return not when or conditions.holds(when, self._fill(Template(when.ref)))

    def count(self, task: CallTask) -> Calls:
        reduces = isinstance(task, AgentTask) and bool(task.reduce)
        try:
            if not (task.when and Template(task.when.ref).reads_item) and not self.holds(task):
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
        source = mapped(task.for_each, self._shapes.tasks)
        self.widths[task.id] = self.widths.get(source, 0) if source else len(sure)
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
        source, group_by = mapped(task.reduce, self._shapes.tasks), Template(task.group_by)
        sure, maybe = self._array(task)
        if maybe:
            raise _Unknown
        groups = {key_of(g): g for g in (self._for(group_by, each, source) for each in sure)}
        self.widths[task.id] = len(groups)
        return _entries([{"group": group} for group in groups.values()]), []

    def _array(self, task: CallTask) -> tuple[list[Entry], list[Entry]]:
        if source := mapped(items_of(task), self._shapes.tasks):
            if source not in self._entries:
                raise _Unknown
            return self._entries[source]
        if not isinstance(array := self._fill(Template(items_of(task))), list):
            raise Failure(Code.NOT_AN_ARRAY, f"{items_of(task)} is not an array")
        return _entries(array), []

    def _for(self, template: Template, entry: Entry, of_map: str | None) -> Any:
        return self._fill(template, item=entry if of_map else entry.source, index=entry["index"])

    def _fill(self, template: Template, **given: Any) -> Any:
        roots = self.values | given
        values = {
            each: each.find(roots[each.root]) if each.root in roots else ABSENT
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

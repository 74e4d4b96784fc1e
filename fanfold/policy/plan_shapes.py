"""The shapes of a plan's values, as far as they are known before it runs."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from typing import Any

from fanfold import limits, shapes
from fanfold.errors import Failure
from fanfold.policy.owner import OwnerPolicy
from fanfold.policy.plan import (
    AgentTask,
    CallTask,
    EarlierTask,
    Gate,
    QueryTask,
    RepeatEnd,
    SplitTask,
    Task,
    is_map,
)
from fanfold.policy.references import mapped
from fanfold.policy.schemas import schema_problem, with_labels
from fanfold.policy.templates import GROUP, ROUNDS, Reference, templates, whole
from fanfold.shapes import INTEGER, NOTHING, TEXT, UNKNOWN, Shape, array_of, object_of

UNSEEN: Any = object()
"""Stands for the input of a plan that is checked before it has one."""

Describe = Callable[[str, Mapping[str, Shape]], Shape]
"""From SQL and the shape of each table's rows to that of its own. It raises Failure."""

_FAILED = {"failed": Shape(frozenset({"boolean"})), "error_code": TEXT}


class PlanShapes:
    def __init__(
        self,
        tasks: Mapping[str, Task],
        policy: OwnerPolicy,
        input: Any = UNSEEN,
        describe: Describe | None = None,
    ) -> None:
        self.tasks = tasks
        self.input = input
        self._policy = policy
        self._describe = describe
        self._results: dict[str, Shape] = {}
        self._depth = 0

    def root(self, root: str, task: Task) -> Shape:
        """What a reference in `task` starts from."""
        match root:
            case "input":
                return self._input
            case "item":
                return self.of(items_of(task), task).items or UNKNOWN
            case "index":
                return INTEGER
        return UNKNOWN if root in ("items", GROUP, ROUNDS) else self.result(root)

    def at(self, reference: Reference, task: Task) -> Shape:
        shape = self.root(reference.root, task)
        for step in reference.path:
            shape = shape.step(step) or UNKNOWN
        return shape

    def of(self, value: Any, task: Task) -> Shape:
        """A field of `task` that cannot hold `${item}`, once it is filled in."""
        if not any(templates(value)):
            return shapes.of_values([value])
        with suppress(ValueError):  # A malformed reference is reported where it stands.
            if (reference := whole(value)) and reference.root != "item":
                return self.at(reference, task)
        return UNKNOWN

    def result(self, name: str) -> Shape:
        if name not in self._results and name in self.tasks and self._depth < 2 * limits.CHAIN:
            self._results[name] = UNKNOWN  # This ends a cycle, which is reported elsewhere.
            self._depth += 1
            self._results[name] = self._result(self.tasks[name])
            self._depth -= 1
        return self._results.get(name, UNKNOWN)

    def head_array(self, task: Task) -> Any:
        """The field that gives the first map of the task's chain its items."""
        array = items_of(task)
        for _ in range(limits.CHAIN):
            if source := self._map(array):
                array = source.for_each
        return array

    def tables(self, task: QueryTask) -> dict[str, Shape]:
        """The shape of a row of each."""
        return {name: self.row(value, task) for name, value in task.from_.items()}

    def rows(self, task: QueryTask) -> Shape:
        """The shape of a row of its result. Raises Failure if its SQL cannot work."""
        return self._describe(task.sql, self.tables(task)) if self._describe else UNKNOWN

    @cached_property
    def _input(self) -> Shape:
        return UNKNOWN if self.input is UNSEEN else shapes.of_values([self.input])

    def _result(self, task: Task) -> Shape:
        if isinstance(task, CallTask):
            answer = self._answer(task)
            if task.execution.continue_on_error:
                answer = replace(answer, fields={**answer.fields, **_FAILED})
            return array_of(self._entry(task, answer)) if is_map(task) else answer
        if isinstance(task, Gate | RepeatEnd):
            return array_of(self.result(task.like))
        if isinstance(task, SplitTask):
            given = self.row(task.from_, task)
            fields = given.fields if "object" in given.kinds else {}
            added = {task.field: TEXT, "part": INTEGER, "parts": INTEGER, "line": INTEGER}
            if "page" not in fields:  # A row keeps its own, and a text without pages has none.
                added["page"] = INTEGER | shapes.of_values([None])
            return array_of(replace(object_of({**fields, **added}), open=not given.is_known))
        if isinstance(task, QueryTask) and isinstance(task.from_, dict):
            with suppress(Failure):  # It is reported as the query's own problem.
                return array_of(self.rows(task))
        return UNKNOWN

    def _answer(self, task: CallTask) -> Shape:
        if not isinstance(task, AgentTask):
            return task.result_shape if isinstance(task, EarlierTask) else UNKNOWN
        grant = self._policy.agents.get(task.agent)
        schema = task.response_schema or (grant and grant.response_schema)
        schema = schema and with_labels(schema, lambda _: None)
        fields = {"agent": TEXT, "text": TEXT}
        fields |= {"votes": object_of({"for": INTEGER, "asked": INTEGER})} if task.votes > 1 else {}
        fields |= {"rounds": INTEGER} if task.review else {}
        if schema or not grant or task.combine:
            # A combining specialist may answer under another schema than the task's own.
            own = (
                schema and not schema_problem(schema) and (task.response_schema or not task.combine)
            )
            fields["data"] = shapes.of_schema(schema) if own and schema else UNKNOWN
        return object_of(fields)

    def _entry(self, task: CallTask, answer: Shape) -> Shape:
        fields = {"index": INTEGER, "status": TEXT}
        if isinstance(task, AgentTask) and task.group_by:
            fields["group"] = self._group(task, task.group_by)
            source = object_of({"group": fields["group"]})
        elif isinstance(task, EarlierTask):
            source = task.source_shape
            fields |= {"group": source.step("group") or UNKNOWN} if task.grouped else {}
        else:
            source = self.root("item", task)
            if self._map(task.for_each):
                source = source.step("source") or UNKNOWN
        return object_of(fields | {"source": source, "result": answer})

    def _group(self, task: AgentTask, group_by: str) -> Shape:
        with suppress(ValueError):
            return self.at(reference, task) if (reference := whole(group_by)) else TEXT
        return UNKNOWN

    def row(self, value: Any, task: Task) -> Shape:
        """The shape of a row of the table that a split or a query makes of a field."""
        shape = self.of(value, task)
        if source := self._map(value):
            # A table has only the completed entries.
            entry = self._entry(source, self._answer(source)).fields
            return object_of({name: each for name, each in entry.items() if name != "status"})
        if shape.kinds == {"null"}:
            return NOTHING
        return (shape.items or UNKNOWN) if "array" in shape.kinds else shape

    def _map(self, value: Any) -> CallTask | None:
        with suppress(ValueError):
            source = self.tasks.get(mapped(value, self.tasks) or "")
            return source if isinstance(source, CallTask) else None
        return None


def items_of(task: Task) -> Any:
    """The field that `${item}` comes from, if the task has one."""
    if isinstance(task, CallTask) and task.for_each is not None:
        return task.for_each
    return task.reduce if isinstance(task, AgentTask) else None

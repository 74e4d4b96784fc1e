"""Finds the references that cannot work before anything is paid for."""

from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from fanfold.errors import Problem, suggest
from fanfold.policy.owner import OwnerPolicy
from fanfold.policy.parsing import UNKNOWN
from fanfold.policy.plan import AgentTask, CallTask, Schema, Task
from fanfold.policy.references import templated_fields
from fanfold.policy.schemas import mismatches, place, schema_problem
from fanfold.policy.shapes import schema_at
from fanfold.policy.templates import (
    ABSENT,
    BUILT_IN,
    ITEMS,
    Reference,
    kind_of,
    parse,
    templates,
    whole,
)
from fanfold.values import as_text

UNSEEN: Any = object()
"""Stands for the input of a plan that is checked before it has one."""

_UNRESOLVED = "workflow_reference_unresolved"
_ENTRY = ("index", "status", "result")


def reference_problems(
    task: Task, tasks: Mapping[str, Task], ids: Collection[str], policy: OwnerPolicy, input: Any
) -> Iterator[Problem]:
    check = _Check(task, tasks, ids, policy, input)
    for field, value in templated_fields(task):
        with suppress(ValueError):  # It is reported below, with its place.
            yield from check.form(field, value)
        for steps, text in templates(value):
            try:
                references = [part for part in parse(text) if isinstance(part, Reference)]
            except ValueError as error:
                yield Problem("workflow_reference_invalid", place(field, steps), str(error))
                continue
            for reference in dict.fromkeys(references):
                if reason := check.reference(reference, field):
                    yield Problem(_UNRESOLVED, place(field, steps), reason)


@dataclass(frozen=True)
class _Check:
    task: Task
    tasks: Mapping[str, Task]
    ids: Collection[str]
    policy: OwnerPolicy
    input: Any

    @property
    def for_each(self) -> Any:
        return self.task.for_each if isinstance(self.task, CallTask) else None

    def _reduces_in(self, field: str) -> bool:
        reduces = isinstance(self.task, AgentTask) and bool(self.task.reduce)
        return reduces and field in ("task", "combine.task")

    def form(self, field: str, value: Any) -> Iterator[Problem]:
        """Some fields take one whole reference, and some must use a certain one."""
        if field == "when.ref" and not whole(value):
            message = "must be one whole reference, such as ${check.result.data.urgent}"
            yield Problem("workflow_condition_invalid", field, message)
        elif field == "when.ref":
            reference, when = whole(value), getattr(self.task, "when", None)
            wanted = when.value if when else None
            if (
                reference
                and wanted is not None
                and (reason := self._never_equal(reference, wanted))
            ):
                yield Problem("workflow_condition_invalid", "when.value", reason)
        elif field == "args" and isinstance(value, str) and not whole(value):
            yield Problem("workflow_task_invalid", field, "must be an object")
        elif field in ("for_each", "reduce") and not isinstance(value, list | None):
            if reason := self._not_an_array(whole(value)):
                yield Problem("workflow_iteration_not_array", field, reason)
        elif self._reduces_in(field) and value != UNKNOWN and parse(value).count(ITEMS) != 1:
            message = "must hold ${items} once, where the items to reduce belong"
            yield Problem("workflow_task_invalid", field, message)

    def _not_an_array(self, reference: Reference | None) -> str | None:
        if not reference:
            return "must be one whole reference to an array, such as ${input.rows}"
        source = self.tasks.get(reference.root)
        if isinstance(source, AgentTask) and source.for_each is None:
            if reference.path[:1] != ("data",):
                return f"{reference} is no array; set a response_schema and use .result.data"
        elif (value := self._from_input(reference)) is not ABSENT and not isinstance(value, list):
            return f"{reference} is {kind_of(value)}; name an array"
        return None

    def reference(self, reference: Reference, field: str) -> str | None:
        root = reference.root
        if root in ("item", "index") and (self.for_each is None or field == "for_each"):
            return f"{reference} exists only in the other fields of a task with for_each"
        if root == "items" and not self._reduces_in(field):
            return f"{reference} exists only in the text of a task with reduce"
        if root in ("index", "items") and reference.path:
            return f"${{{root}}} has no fields; write it alone"
        if root not in BUILT_IN:
            if root not in self.ids:
                return f"no task has the id {root!r}; {suggest(root, self.ids)}"
            return self._result(self.tasks.get(root), reference.path, reference)
        # A task with a condition may use a field that only some inputs have.
        if getattr(self.task, "when", None) and field not in ("when.ref", "for_each"):
            return None
        if root == "input" and self.input is None:
            return f"{reference} needs an input, and this run has none; pass one or write the value"
        if root == "input" and self.input is not UNSEEN:
            return _absent(reference, [self.input])
        return self._item(reference) if root == "item" else None

    def _item(self, reference: Reference) -> str | None:
        try:
            array = whole(self.for_each)
        except ValueError:
            return None
        if not array:
            return None
        if isinstance(items := self._from_input(array), list):
            return _absent(reference, items)
        return self._result(*self._source(reference), reference)

    def _source(self, reference: Reference) -> tuple[Task | None, tuple[str, ...]]:
        """The task that a reference leads into, and the path within its result."""
        if reference.root != "item":
            return self.tasks.get(reference.root), reference.path
        array = whole(self.for_each)
        if not array:
            return None, ()
        source = self.tasks.get(array.root)
        if array.path or getattr(source, "for_each", None) is not None:
            return source, (*array.path, "0", *reference.path)
        return None, ()

    def _data(self, task: Task | None, path: tuple[str, ...]) -> Schema:
        """The schema of what a path into a result leads to. May raise LookupError."""
        if not isinstance(task, AgentTask):
            return {}
        path = path if task.for_each is None else path[2:]
        grant = self.policy.agents.get(task.agent)
        schema = task.response_schema or (grant and grant.response_schema)
        return schema_at(schema, path[1:]) if path[:1] == ("data",) else {}

    def _never_equal(self, reference: Reference, wanted: Any) -> str | None:
        """A condition is strict, so the wrong kind of value silently skips every item."""
        with suppress(LookupError):  # The reference's own check reports it.
            schema = self._data(*self._source(reference))
            rule = {key: each for key, each in schema.items() if key in ("type", "enum", "const")}
            if rule and not schema_problem(rule) and mismatches(wanted, rule, "", ""):
                return f"{reference} is never {wanted!r}; write a value that fits {as_text(rule)}"
        array = whole(self.for_each) if reference.root == "item" else None
        rows = self._from_input(array) if array else None
        if isinstance(rows, list) and not isinstance(wanted, str):
            cells = [reference.find(row) for row in rows]
            if all(isinstance(cell, str) for cell in cells):
                spelled = as_text(wanted)
                if like := next((cell for cell in cells if cell.lower() == spelled), None):
                    return f'{reference} is text in this input; write "{like}", with the quotes'
        return None

    def _from_input(self, reference: Reference) -> Any:
        if reference.root != "input" or self.input is UNSEEN or self.input is None:
            return ABSENT
        return reference.find(self.input)

    def _result(self, task: Task | None, path: tuple[str, ...], shown: Reference) -> str | None:
        """Follow a path through as much of a result's shape as is known beforehand."""
        try:
            self._data(task, path)
        except LookupError as error:
            return f"{shown}: the response_schema {error}"
        if isinstance(task, CallTask) and task.for_each is not None and path:
            if not path[0].isdecimal():
                return f"{shown}: the result of {task.id!r} is an array; use reduce or for_each"
            if path[1:] and path[1] not in _ENTRY:
                return f"{shown}: each entry of {task.id!r} is {{index, status, result}}"
            path = path[2:]
        if not (isinstance(task, AgentTask) and path):
            return None
        grant = self.policy.agents.get(task.agent)
        fields = ["agent", "text"]
        if task.response_schema or not grant or grant.response_schema:
            fields.append("data")
        if task.execution.continue_on_error:
            fields += ["failed", "error_code"]
        if path[0] in fields:
            return None
        remedy = "; data needs a response_schema" if "data" not in fields else ""
        return f"{shown}: the result of {task.id!r} has only {', '.join(fields)}{remedy}"


def _absent(reference: Reference, candidates: list[Any]) -> str | None:
    """Why the reference resolves in none of the candidates, if so."""
    if not candidates or any(reference.find(each) is not ABSENT for each in candidates):
        return None
    return reference.explain(candidates[0])

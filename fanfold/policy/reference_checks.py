"""Finds the references that cannot work before anything is paid for."""

from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from fanfold.errors import Failure, Problem, suggest
from fanfold.policy.found_labels import filled_schema, usable_labels
from fanfold.policy.parsing import PLACEHOLDER
from fanfold.policy.plan import AgentTask, CallTask, QueryTask, Task
from fanfold.policy.plan_shapes import UNSEEN, PlanShapes, items_of
from fanfold.policy.references import mapped, templated_fields
from fanfold.policy.schemas import place
from fanfold.policy.templates import (
    ABSENT,
    BUILT_IN,
    GROUP,
    ITEMS,
    OF_AN_ITEM,
    ROUNDS,
    Reference,
    Template,
    earlier_of,
    parse,
    templates,
    whole,
)
from fanfold.shapes import Shape

_ITEM_FIELDS = ("each", "group_by")
"""The fields of a reduce that are filled in for each item."""
_ARTICLES = {"array": "an array", "object": "an object", "integer": "a number", "null": "null"}


def unknown(name: str, ids: Collection[str]) -> str:
    if f"{name}-round-1" in ids:
        return f"{name!r} is inside a repeat; use the repeat's own result, which has each round's"
    if earlier_of(name):
        return "a named workflow cannot read an earlier run, nor can tune; export its rows as input"
    return f"no task has the id {name!r}; {suggest(name, ids)}"


def reference_problems(task: Task, ids: Collection[str], shapes: PlanShapes) -> Iterator[Problem]:
    for problem in _problems(task, ids, shapes):
        is_enum = problem.path.startswith("labels")
        yield replace(problem, path="response_schema") if is_enum else problem


def _problems(task: Task, ids: Collection[str], shapes: PlanShapes) -> Iterator[Problem]:
    check = _Check(task, ids, shapes)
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
                if reason := check.scope(reference, field) or check.path(reference, field):
                    yield Problem("workflow_reference_unresolved", place(field, steps), reason)


def reads_input(reference: Reference, task: Task, shapes: PlanShapes) -> bool:
    """Whether it leads to the user's own data, which may be otherwise in the next run."""
    if reference.root != "item":
        return reference.root == "input"
    with suppress(ValueError):
        if mapped(items_of(task), shapes.tasks) and reference.path[:1] != ("source",):
            return False
        head = whole(shapes.head_array(task))
        return not (head and isinstance(shapes.tasks.get(head.root), AgentTask | QueryTask))
    return True


def kinds_of(shape: Shape) -> str:
    return " or ".join(sorted({_ARTICLES.get(kind, f"a {kind}") for kind in shape.kinds}))


@dataclass(frozen=True)
class _Check:
    task: Task
    ids: Collection[str]
    shapes: PlanShapes

    def _reduces_in(self, field: str) -> bool:
        reduces = isinstance(self.task, AgentTask) and bool(self.task.reduce)
        return reduces and field in ("task", "combine.task")

    def form(self, field: str, value: Any) -> Iterator[Problem]:
        """Some fields take one whole reference, and some must use a certain one."""
        if field == "args" and isinstance(value, str) and not whole(value):
            yield Problem("workflow_task_invalid", field, "must be an object")
        elif field in ("for_each", "reduce") and not isinstance(value, list | None):
            if reason := self._not_an_array(whole(value)):
                yield Problem("workflow_iteration_not_array", field, reason)
        elif field == "files" and not all(map(whole, value)):
            message = "takes references such as ${item.file}, and no path; give the file as --input"
            yield Problem("workflow_task_invalid", field, message)
        elif field == "labels":
            reasons = [self._not_an_array(whole(each)) for each in value]
            for reason in filter(None, reasons if any(reasons) else [self._unusable(value)]):
                yield Problem("workflow_schema_invalid", field, reason)
        elif self._reduces_in(field) and value != PLACEHOLDER and parse(value).count(ITEMS) != 1:
            message = "must hold ${items} once, where the items to reduce belong"
            yield Problem("workflow_task_invalid", field, message)
        elif field == "key" and not self._names_a_row(value):
            message = "belongs on a chain's first map, and refers only to its item: ${item.id}"
            yield Problem("workflow_task_invalid", field, message)
        elif field in _ITEM_FIELDS and value and not Template(value).reads_item:
            message = "must refer to the item, as in ${item.source.team}"
            yield Problem("workflow_task_invalid", field, message)

    def _unusable(self, enums: list[str]) -> str | None:
        """Why the labels that the input holds cannot be used, if the task is sure to run."""
        task, input = self.task, self.shapes.input
        if input is UNSEEN or not isinstance(task, AgentTask) or task.when:
            return None
        references = {each: r for each in enums if (r := whole(each)) and r.root == "input"}
        found = {each: r.find(input) for each, r in references.items()}
        try:
            labels = {each: usable_labels(each, v) for each, v in found.items() if v is not ABSENT}
            filled_schema(task.response_schema or {}, labels)
        except Failure as failure:
            return str(failure)
        return None

    def _names_a_row(self, key: str) -> bool:
        array = getattr(self.task, "for_each", None)
        is_first = array is not None and not mapped(array, self.shapes.tasks)
        return is_first and {each.root for each in Template(key).references} == {"item"}

    def _not_an_array(self, reference: Reference | None) -> str | None:
        if not reference:
            return "must be one whole reference to an array, such as ${input.rows}"
        shape = self.shapes.at(reference, self.task)
        if "array" in shape.kinds or not shape.is_known:
            return None
        if isinstance(self.shapes.tasks.get(reference.root), AgentTask):
            if reference.path[:1] != ("data",):
                return f"{reference} is no array; set a response_schema and use .result.data"
        # A task with a condition may be meant for only some inputs.
        elif reference.root == "input" and getattr(self.task, "when", None):
            return None
        way_out = ", or split it first" if "string" in shape.kinds else ""
        return f"{reference} is {kinds_of(shape)}; name an array{way_out}"

    def scope(self, reference: Reference, field: str) -> str | None:
        """Why the reference cannot stand in this field, if so."""
        root, task = reference.root, self.task
        maps = isinstance(task, CallTask) and task.for_each is not None and field != "for_each"
        if root in OF_AN_ITEM and not (maps or field in _ITEM_FIELDS):
            if isinstance(task, AgentTask) and task.reduce:
                return (
                    f"in a reduce, {reference} exists only in each and group_by; filter by a query"
                )
            return f"{reference} exists only in the other fields of a task with for_each"
        if root == "items" and not self._reduces_in(field):
            return f"{reference} exists only in the text of a task with reduce"
        if root == GROUP and not (self._reduces_in(field) and getattr(task, "group_by", None)):
            return f"{reference} exists only in the text of a task with group_by"
        if root == ROUNDS:
            return f"{reference} exists only in a repeat's own tasks and its until"
        if root in OF_AN_ITEM and field == "labels":
            return "labels are the same for every item; take them from the input or a result"
        if root in ("index", "items") and reference.path:
            return f"${{{root}}} has no fields; write it alone"
        if root not in BUILT_IN and root not in self.ids:
            return unknown(root, self.ids)
        return None

    def path(self, reference: Reference, field: str) -> str | None:
        """Why the reference leads nowhere, as far as that is known beforehand."""
        # A task with a condition may use a field that only some inputs have.
        conditional = getattr(self.task, "when", None) and field != "when.ref"
        if conditional and reads_input(reference, self.task, self.shapes):
            return None
        if reference.root != "input":
            reason = self._not_in_shape(reference) if reference.path else None
            return reason or (None if conditional else self._before_any_round(reference))
        if (input := self.shapes.input) is None:
            return f"{reference} needs an input, and this run has none; pass one or write the value"
        absent = input is not UNSEEN and reference.find(input) is ABSENT
        return reference.explain(input) if absent else None

    def _before_any_round(self, reference: Reference) -> str | None:
        round = self.task.in_round
        if not (round and reference.root == round.gate and reference.path):
            return None
        return (
            f"{reference} has no value in the first round; write ${{rounds}} whole, or take the "
            "last from it with a query"
        )

    def _not_in_shape(self, reference: Reference) -> str | None:
        shape = top = self.shapes.root(reference.root, self.task)
        for taken, step in enumerate(reference.path):
            if inner := shape.step(step):
                shape = inner
                continue
            lacks = f"{reference} has no {step!r}"
            if meant := [path for path in top.paths() if path[-1] == reference.path[-1]]:
                options = (str(Reference(reference.root, path)) for path in meant[:3])
                return f"{lacks}; write {' or '.join(options)}"
            if step == "data" and "agent" in shape.fields:
                return f"{lacks}, since its task has no response_schema; add one"
            if shape.fields:
                return reference.not_among(taken, shape.fields)
            way_out = "; use reduce, for_each or a position" if shape.items else ""
            return f"{lacks}; the value there is {kinds_of(shape)}{way_out}"
        return None

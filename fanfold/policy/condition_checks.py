"""Finds a `when` that cannot work. The wrong kind of value would silently skip every item."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from fanfold.errors import Failure, Problem
from fanfold.policy import conditions
from fanfold.policy.plan import CallTask, Condition, Task
from fanfold.policy.plan_shapes import PlanShapes, items_of
from fanfold.policy.reference_checks import kinds_of, reads_input
from fanfold.policy.references import mapped
from fanfold.policy.templates import ABSENT, Reference, whole
from fanfold.shapes import Shape, of_values
from fanfold.values import as_text

_CODE = "workflow_condition_invalid"
_NUMBERS = {"integer", "number"}


def condition_problems(task: Task, shapes: PlanShapes) -> Iterator[Problem]:
    for field in ("when", "until"):
        if isinstance(when := getattr(task, field, None), Condition):
            yield from _problems(task, field, when, shapes)


def _problems(task: Task, field: str, when: Condition, shapes: PlanShapes) -> Iterator[Problem]:
    with suppress(ValueError):  # A malformed reference is reported with the others.
        if not (reference := whole(when.ref)):
            message = "must be one whole reference, such as ${check.result.data.urgent}"
            yield Problem(_CODE, f"{field}.ref", message)
        elif reason := _wrong_value(when):
            yield Problem(_CODE, f"{field}.value", reason)
        elif reads_input(reference, task, shapes):
            may_fail = isinstance(task, CallTask) and task.execution.continue_on_error
            if reason := _against_cells(when, _cells(reference, task, shapes), may_fail):
                yield Problem(_CODE, f"{field}.value", reason)
        elif reason := _against_shape(when, shapes.at(reference, task)):
            yield Problem(_CODE, f"{field}.value", reason)


def _wrong_value(when: Condition) -> str | None:
    if isinstance(when.value, list) != (when.operator == "in"):
        return "must be an array for `in`, and only for `in`"
    if when.operator in conditions.ORDERS and conditions.rank(when.value) is None:
        return f"must be a number, or a date such as 2027-01-31, for {when.operator}"
    return None


def _against_shape(when: Condition, shape: Shape) -> str | None:
    if not shape.is_known:
        return None
    if when.operator in conditions.ORDERS:
        ordered = shape.kinds & {*_NUMBERS, "string"}
        return None if ordered else f"{when.ref} is {kinds_of(shape)}, which has no order"
    kinds = shape.kinds | (_NUMBERS if shape.kinds & _NUMBERS else set())
    for wanted in conditions.choices(when):
        listed = not shape.choices or any(conditions.same(wanted, each) for each in shape.choices)
        if wanted is not None and not (listed and of_values([wanted]).kinds & kinds):
            way_out = f"one of {as_text(shape.choices)}" if shape.choices else kinds_of(shape)
            return f"{when.ref} is never {wanted!r}; write {way_out}"
    return None


def _against_cells(when: Condition, cells: list[Any], may_fail: bool) -> str | None:
    if when.operator in conditions.ORDERS:
        for index, cell in enumerate(() if may_fail else cells):
            try:
                conditions.holds(when, None if cell is ABSENT else cell)
            except Failure as failure:
                return f"in item {index}, {failure}: {as_text(cell)[:60]!r}; fix it, or use a query"
    elif all(isinstance(cell, str) for cell in cells):
        spelled = {as_text(each) for each in conditions.choices(when) if type(each) is not str}
        if like := next((cell for cell in cells if cell.lower() in spelled - {"null"}), None):
            return f'{when.ref} is text in this input; write "{like}", with the quotes'
    return None


def _cells(reference: Reference, task: Task, shapes: PlanShapes) -> list[Any]:
    """What `${item…}` leads to in each of the input's rows, if the items began as those."""
    if reference.root != "item":
        return []
    if mapped(items_of(task), shapes.tasks):
        reference = Reference("item", reference.path[1:])
    head = whole(shapes.head_array(task))
    rows = head.find(shapes.input) if head and head.root == "input" else None
    return [reference.find(row) for row in rows] if isinstance(rows, list) else []

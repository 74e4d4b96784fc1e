"""A map or a reduce as a plan's task and input, and the rows that are to come of it."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from fanfold.errors import Invalid, Problem
from fanfold.policy.templates import Reference, Template, with_references
from fanfold.service.python.items import Items
from fanfold.service.python.row_list import CallItems, origin_of, with_origin
from fanfold.service.results.row import Row


@dataclass
class Operation:
    task: dict[str, Any] = field(default_factory=dict)
    input: list[Any] = field(default_factory=list)
    sources: list[Row] = field(default_factory=list)
    """A map's rows as they came. The run has an item for each that was not skipped."""
    frame: Any = None
    _own: CallItems = field(default_factory=CallItems)
    """What the rows that begin here, such as a reduce's, are among."""

    @cached_property
    def _indexes(self) -> list[int]:
        return [index for index, row in enumerate(self.sources) if row.status != "skipped"]

    @property
    def skipped(self) -> list[Row]:
        return [
            with_origin(replace(row, index=index), origin_of(row))
            for index, row in enumerate(self.sources)
            if row.status == "skipped"
        ]

    def row(self, row: Row, result: Any) -> Row:
        """The run's row as the program is to have it."""
        if not self.sources:
            return with_origin(replace(row, result=result), (self._own, row.index))
        before = self.sources[index := self._indexes[row.index]]
        error = before.error or row.error
        kept = {"source": before.source, "group": before.group, "partial": before.partial}
        made = replace(row, index=index, result=result, error=error, **kept)
        return with_origin(made, origin_of(before))


def of_map(
    items: Items, task: str | None, when: Any, key: str | None, review: Any, has_files: bool
) -> Operation:
    written = {"for_each": "${input}", "task": "${item}" if task is None else task, "when": when}
    written |= {"key": key, "review": review}
    if not has_files:
        _require_item(written, "task", "${item.result}" if items.are_rows else "Classify ${item}")
    input = items.input(range(len(items.rows)), renumber=True)
    if items.are_rows:
        written["task"] = _of_rows(task or "${item.result}", input)
        if isinstance(review, Mapping) and isinstance(review.get("task"), str):
            written["review"] = {**review, "task": _of_rows(review["task"], input)}
        if not key and all(row.source is not None for row in items.rows):
            # As in a plan's chain of maps, a row keeps its key when an earlier answer changes.
            written["key"] = "${item.source}"
        if when and isinstance(when.get("ref"), str):
            written["when"] = {**when, "ref": _of_rows(when["ref"], input)}
    return Operation(written, input, items.rows, items.frame)


def of_reduce(items: Items, task: str, group_by: str | None, each: str | None) -> Operation:
    written = {"reduce": "${input}", "task": task, "group_by": group_by, "each": each}
    for name in ("group_by", "each"):
        _require_item(written, name, "${item.source.team}" if items.are_rows else "${item.team}")
    # Rows come in the order in which they ended, and another order would be another prompt.
    calls: dict[CallItems, int] = {}
    places = [(calls.setdefault(origin_of(row)[0], len(calls)), row.index) for row in items.rows]
    input = items.input(sorted(range(len(places)), key=places.__getitem__))
    if items.are_rows:
        written["each"] = _of_rows(each or "${item.result}", input)
        written["group_by"] = group_by and _of_rows(group_by, input)
    return Operation(written, input)


def _require_item(written: dict[str, Any], name: str, example: str) -> None:
    try:
        if written[name] is None or Template(written[name]).reads_item:
            return
    except ValueError as error:
        raise Invalid(Problem("workflow_reference_invalid", name, str(error))) from None
    message = f"is the same for every item; refer to the item, as in {example!r}"
    raise Invalid(Problem("workflow_task_invalid", name, message))


def _of_rows(template: str, entries: list[Any]) -> str:
    """A row's `result` is its answer, but a plan's `result.data` and `result.text` work too."""
    answers = (entry["result"] for entry in entries)
    steps = {"data", "text"}.difference(*(each for each in answers if isinstance(each, dict)))

    def in_plan(part: Reference) -> Reference:
        if part.root == "item" and part.path[:1] == ("result",) and steps & set(part.path[1:2]):
            return Reference("item", ("result", *part.path[2:]))
        # The run is not given the rows that were skipped, so its own positions would be off.
        return Reference("item", ("index", *part.path)) if part.root == "index" else part

    try:
        return with_references(template, in_plan)
    except ValueError:
        return template  # The plan's check says what is wrong with it.

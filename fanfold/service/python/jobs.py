"""A map or a reduce as a plan's task and input, and the rows that are to come of it."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from fanfold.codes import Code
from fanfold.errors import Invalid, Problem
from fanfold.orchestration.activities.reduce_items import group_of, groups_by_source
from fanfold.policy.plan import AgentTask
from fanfold.policy.templates import ABSENT, GROUP, Reference, Template, parse
from fanfold.service import rows
from fanfold.service.python.items import Items
from fanfold.service.python.row import Row
from fanfold.values import key_of


@dataclass
class Job:
    task: dict[str, Any] = field(default_factory=dict)
    input: list[Any] = field(default_factory=list)
    known: list[Row[Any, Any]] = field(default_factory=list)
    """The result's rows, if they are known beforehand. The run answers the pending ones."""
    partial: bool = False
    """Whether its rows are partial. It is used when they are not known beforehand."""
    frame: Any = None

    @cached_property
    def _asked(self) -> list[Row[Any, Any]]:
        return [row for row in self.known if row.status == "pending"]

    @property
    def unasked(self) -> list[Row[Any, Any]]:
        return [row for row in self.known if row.status != "pending"]

    def row(self, row: rows.Row, result: Any) -> Row[Any, Any]:
        if self._asked:
            asked = self._asked[row.position]
            return replace(asked, result=result, status=row.status, error=row.error)
        return Row(row.position, row.source, result, row.status, row.error, row.group, self.partial)


def of_map(items: Items, task: str | None, when: Any) -> Job:
    written = {"for_each": "${input}", "task": "${item}" if task is None else task, "when": when}
    _require_item(written, "task", "${item.result}" if items.are_rows else "Classify ${item}")
    known, entries = list[Row[Any, Any]](), []
    if not items.are_rows:
        known += (Row(n, item, None, "pending", None) for n, item in enumerate(items.given))
        return Job(written, items.values, known, frame=items.frame)
    for index, (row, entry) in enumerate(zip(items.given, items.values, strict=True)):
        if row.status == "completed":
            known.append(replace(row, index=index, result=None, status="pending"))
            entries.append(entry | {"index": index})
        else:
            known.append(
                replace(row, index=index, status="failed" if _has_failed(row) else "skipped")
            )
    written["task"] = _of_rows(task or "${item.result}", entries)
    if when and isinstance(when.get("ref"), str):
        written["when"] = {**when, "ref": _of_rows(when["ref"], entries)}
    return Job(written, entries, known, frame=items.frame)


def of_reduce(items: Items, task: str, group_by: str | None, each: str | None) -> Job:
    written = {"reduce": "${input}", "task": task, "group_by": group_by, "each": each}
    for name in ("group_by", "each"):
        _require_item(written, name, "${item.source.team}" if items.are_rows else "${item.team}")
    if not items.are_rows:
        return Job(written, items.values)
    # Rows come in the order in which they ended, and another order would be another prompt.
    pairs = sorted(zip(items.given, items.values, strict=True), key=lambda pair: pair[0].index)
    entries = [entry for row, entry in pairs if row.status == "completed"]
    written["each"] = _of_rows(each or "${item.result}", entries)
    written["group_by"] = group_by and _of_rows(group_by, entries)
    failed = sum(map(_has_failed, items.given))
    job = Job(written, entries, partial=any(_has_failed(row) or row.partial for row in items.given))
    if job.partial and group_by and _reads_only_sources(group_by, items.values):
        _tell_each_group(job, [pair for pair in pairs if pair[0].status != "skipped"])
    elif failed:
        fate = "may be" if group_by else "are"
        note = f"{failed:,} of {len(pairs):,} items failed and {fate} missing. Say so."
        job.task["task"] += f"\n\n{note}"
    return job


def _has_failed(row: Row[Any, Any]) -> bool:
    """A row of a stopped run that was never answered is missing too."""
    return row.status not in ("completed", "skipped")


def _reads_only_sources(group_by: str, entries: list[Any]) -> bool:
    """If so, a failed row's group is known. A field that no row has is left to the plan's check."""
    return groups_by_source(AgentTask.model_construct(group_by=group_by)) and all(
        any(reference.find(entry) is not ABSENT for entry in entries)
        for reference in Template(group_by).references
    )


def _tell_each_group(job: Job, pairs: list[tuple[Row[Any, Any], Any]]) -> None:
    """Each group hears of its own failures only, and one with nothing else is a failed row."""
    group_by, missing = Template(job.task["group_by"]), Counter[bytes]()
    groups: dict[bytes, Row[Any, Any]] = {}
    # The run numbers its groups by their first entries, and is given only the completed ones.
    for row, entry in sorted(pairs, key=lambda pair: pair[0].status != "completed"):
        key = key_of(group := group_of(group_by, entry))
        missing[key] += _has_failed(row)
        if key not in groups:
            groups[key] = Row(len(groups), {"group": group}, None, "pending", None, group)
            if row.status != "completed":
                groups[key] = replace(groups[key], status="failed", error=str(Code.UPSTREAM_FAILED))
        if row.partial or _has_failed(row):
            groups[key] = replace(groups[key], partial=True)
    job.known = list(groups.values())

    def noted(entry: Any) -> Any:
        key = key_of(group_of(group_by, entry))
        note = f"\n\n{missing[key]:,} of this group's items failed and are missing. Say so."
        return entry | {"in": {"value": groups[key].group, "note": note * bool(missing[key])}}

    def moved(part: Reference) -> Reference:
        return Reference(GROUP, ("value", *part.path)) if part.root == GROUP else part

    job.input = list(map(noted, job.input))
    task = _rewritten(job.task["task"], moved)
    job.task |= {"group_by": "${item.in}", "task": task + "${group.note}"}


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

    def moved(part: Reference) -> Reference:
        if part.root == "item" and part.path[:1] == ("result",) and steps & set(part.path[1:2]):
            return Reference("item", ("result", *part.path[2:]))
        # The run is not given the rows that failed, so its own positions would be off.
        return Reference("item", ("index", *part.path)) if part.root == "index" else part

    return _rewritten(template, moved)


def _rewritten(template: str, change: Callable[[Reference], Reference]) -> str:
    def written(part: str | Reference) -> str:
        return str(change(part)) if isinstance(part, Reference) else "$${" if part == "${" else part

    try:
        return "".join(map(written, parse(template)))
    except ValueError:
        return template  # The plan's check says what is wrong with it.

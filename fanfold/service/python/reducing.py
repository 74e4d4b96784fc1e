"""A program's rows or values as the input of a reduce."""

from typing import Any

from fanfold.policy.templates import Reference, parse
from fanfold.service.python import frames
from fanfold.service.python.row import Row


def task_and_input(
    values: list[Any], task: str, group_by: str | None, each: str | None
) -> tuple[dict[str, Any], Any]:
    written = {"reduce": "${input}", "task": task, "group_by": group_by, "each": each}
    if not (values and all(isinstance(value, Row) for value in values)):
        return written, frames.as_json(values)
    # Rows come in the order in which they ended, and another order would be another prompt.
    rows: list[Row[Any, Any]] = sorted(values, key=lambda row: row.index)
    entries = frames.as_json(
        [
            {"index": row.index, "source": row.source, "group": row.group, "result": row.result}
            for row in rows
            if row.status == "completed"
        ]
    )
    if missing := sum(row.status not in ("completed", "skipped") for row in rows):
        fate = "may be" if group_by else "are"
        written["task"] = (
            f"{task}\n\n{missing:,} of {len(rows):,} items failed and {fate} missing. Say so."
        )
    answers = [entry["result"] for entry in entries]
    written["each"] = _without_envelope(each or "${item.result}", answers)
    written["group_by"] = group_by and _without_envelope(group_by, answers)
    return written, entries


def _without_envelope(template: str, answers: list[Any]) -> str:
    """A row's `result` is its answer, but a plan's `result.data` and `result.text` work too."""
    steps = {"data", "text"}.difference(*(each for each in answers if isinstance(each, dict)))

    def written(part: str | Reference) -> str:
        if isinstance(part, str):
            return "$${" if part == "${" else part
        if part.root == "item" and part.path[:1] == ("result",) and steps & set(part.path[1:2]):
            return str(Reference("item", ("result", *part.path[2:])))
        return str(part)

    try:
        return "".join(map(written, parse(template)))
    except ValueError:
        return template  # The plan's check says what is wrong with it.

"""Finds the splits and queries that cannot work."""

from collections import Counter
from collections.abc import Iterator
from contextlib import suppress

from fanfold.errors import Failure, Problem, suggest
from fanfold.policy.owner import OwnerPolicy
from fanfold.policy.parsing import PLACEHOLDER
from fanfold.policy.plan import QueryTask, SplitTask, Task
from fanfold.policy.plan_shapes import PlanShapes
from fanfold.policy.reference_checks import kinds_of
from fanfold.policy.templates import whole

_INVALID = "workflow_task_invalid"


def table_problems(task: Task, policy: OwnerPolicy, shapes: PlanShapes) -> Iterator[Problem]:
    with suppress(ValueError):  # A malformed reference is reported with the others.
        if isinstance(task, SplitTask) and task.from_ != PLACEHOLDER:
            yield from _split(task, shapes)
        if isinstance(task, QueryTask) and isinstance(task.from_, dict):
            yield from _query(task, policy, shapes)


def _split(task: SplitTask, shapes: PlanShapes) -> Iterator[Problem]:
    if not whole(task.from_):
        yield Problem(_INVALID, "from", "must be one whole reference, such as ${input}")
        return
    row = shapes.row(task.from_, task)
    if not row.is_known or "string" in row.kinds:
        return
    if not (text := row.fields.get(task.field)):
        way_out = suggest(task.field, row.fields) if row.fields else f"it holds {kinds_of(row)}"
        yield Problem(_INVALID, "field", f"{task.from_} has no {task.field!r} to split; {way_out}")
    elif taken := sorted(row.fields.keys() & {"part", "parts", "line"}):
        message = f"its field {taken[0]!r} would be overwritten; rename it with a query first"
        yield Problem(_INVALID, "from", message)
    elif text.is_known and "string" not in text.kinds:
        yield Problem(_INVALID, "field", f"{task.field!r} is {kinds_of(text)}; name a text")


def _query(task: QueryTask, policy: OwnerPolicy, shapes: PlanShapes) -> Iterator[Problem]:
    if not policy.queries:
        message = f"{policy.owner}'s workflows.queries is false; use a tool"
        yield Problem("workflow_query_not_granted", "type", message)
        return
    spellings = Counter(name.lower() for name in task.from_)
    for name, value in task.from_.items():
        if not name or spellings[name.lower()] > 1:
            yield Problem(_INVALID, "from", f"{name!r} cannot name a table, or names two")
            return
        if isinstance(value, str) and not whole(value):
            message = "must be one whole reference, such as ${review.result}; a plan names no file"
            yield Problem(_INVALID, f"from.{name}", message)
            return
    try:
        if task.sql != PLACEHOLDER:
            shapes.rows(task)
    except Failure as failure:
        templated = "; sql is no template, so put the value in `from`" if "${" in task.sql else ""
        yield Problem("workflow_query_invalid", "sql", f"{failure}{templated}")

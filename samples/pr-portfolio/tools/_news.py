"""What is new since the report that is about to be replaced."""

import re
from typing import Any, NamedTuple

from fanfold import Invalid, NotFound, current_workflow_task_context, diff_since

_RUNS = re.compile(rb'<meta name="runs" content="(\w*) (\w*)">')
"""A report names its own run, and the one that it was compared with."""


class News(NamedTuple):
    since: str
    changes: list[dict[str, Any]]
    """Each has a pull request, with its status `before` and `after` where that is known."""


async def news_since(last_report: bytes) -> News | None:
    """None if there is no last run to compare with, as after a prune."""
    if not ((run := current_workflow_task_context()) and (named := _RUNS.search(last_report))):
        return None
    last, before_that = (each.decode() for each in named.groups())
    # A resume publishes again, and its news are still those since the day before.
    since = before_that if last == run.workflow_id else last
    try:
        rows = (await diff_since(since, key="ref", fields=["status"]))["rows"]
    except (NotFound, Invalid):
        return None
    # A review that failed on either day says nothing of a change.
    known = (r for r in rows if r["change"] != "changed" or (r["before"] and r["after"]))
    return News(since, [_change(row) for row in known])


def _change(row: dict[str, Any]) -> dict[str, Any]:
    statuses = {side: row[side] and row[side]["status"] for side in ("before", "after")}
    return {**row["source"], "change": row["change"], **statuses}

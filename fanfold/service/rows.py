"""A task's result as its reader wants it: answers without envelopes, and a map's with sources."""

import asyncio
from collections.abc import AsyncIterator
from typing import Any, NamedTuple

from fanfold import limits
from fanfold.orchestration.activities.collections import MapResult
from fanfold.orchestration.progress import TaskProgress
from fanfold.orchestration.records import Run, State, Vertex
from fanfold.orchestration.stores.protocols import PAGE
from fanfold.policy.templates import Entry
from fanfold.service.runs import Runs

BATCH_BYTES = 4 * limits.MB
"""About how much of a map's results is read at once."""


class Row(NamedTuple):
    """One item of a map."""

    position: int
    source: Any
    """What the item began as, at the head of its chain of maps."""
    answer: Any
    """None unless it completed."""
    status: State
    error: str | None
    """The code of its failure."""


def answer_of(task: Vertex, result: Any) -> Any:
    """A specialist's data, or else its text. Any other task's result is its answer."""
    return result.get("data", result["text"]) if task.type == "sub_agent" else result


async def entries(
    result: MapResult, task: TaskProgress, span: range | None = None, *, sources: bool = False
) -> AsyncIterator[list[Entry]]:
    """A map's entries in order, a batch at a time. By default, all of them."""
    span = range(result.count) if span is None else span
    average = task.size // (task.counts.ended or 1) + 1
    step = min(PAGE, BATCH_BYTES // average + 1)
    for start in range(0, len(span), step):
        yield [each async for each in result.entries(span[start : start + step], sources=sources)]
        await asyncio.sleep(0)  # SQLite's reads never wait, so nothing else would get a turn.


async def rows(
    runs: Runs, run: Run, task: TaskProgress, span: range | None = None
) -> AsyncIterator[list[Row]]:
    """A row for each of a map's items, whatever became of it, a batch at a time."""
    result = await (await runs.results_of(run)).of_map(task.vertex.id)
    async for batch in entries(result, task, span, sources=True):
        yield [row_of(task.vertex, entry) for entry in batch]


def row_of(task: Vertex, entry: Entry) -> Row:
    status, result = entry["status"], entry["result"]
    answer = answer_of(task, result) if status == "completed" else None
    error = result["error_code"] if status == "failed" else None
    return Row(entry["index"], entry.source, answer, status, error)

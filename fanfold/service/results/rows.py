"""A task's result as its reader wants it: answers without envelopes, and a map's with sources."""

import asyncio
from collections.abc import AsyncIterator
from typing import Any, NamedTuple

from fanfold import limits
from fanfold.orchestration.activities.collections import MapResult
from fanfold.orchestration.progress import TaskProgress, read_graph
from fanfold.orchestration.records import Run, State, Vertex, chain_head
from fanfold.orchestration.stores.protocols import PAGE
from fanfold.policy.templates import Entry
from fanfold.service.runs import Runs

PAGE_BYTES = 4 * limits.MB
"""About how much of a map's results is read at once."""
PREFIXES = ("source_", "data_", "")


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
    group: Any = None
    partial: bool = False
    """Only a `Feed` works this out."""


def parts(row: Row) -> tuple[dict[str, Any], ...]:
    """A row's columns in a table. `PREFIXES` renames those of each part whose names are taken."""
    ending = {"status": row.status, "error": row.error}
    return fields(row.source, "item"), fields(row.answer, "answer"), ending


def fields(value: Any, name: str) -> dict[str, Any]:
    """An object's own. Any other value is one field, with this name."""
    if isinstance(value, dict):
        return value
    return {} if value is None else {name: value}


def answer_of(task: Vertex, result: Any) -> Any:
    """A specialist's data, or else its text. Any other task's result is its answer."""
    return result.get("data", result["text"]) if task.type == "sub_agent" else result


def page_size(task: TaskProgress) -> int:
    average = task.size // (task.counts.ended or 1) + 1
    return min(PAGE, PAGE_BYTES // average + 1)


async def entries(
    result: MapResult, task: TaskProgress, span: range | None = None, *, sources: bool = False
) -> AsyncIterator[list[Entry]]:
    """A map's entries in order, a page at a time. By default, all of them."""
    span = range(result.count) if span is None else span
    step = page_size(task)
    for start in range(0, len(span), step):
        yield [each async for each in result.entries(span[start : start + step], sources=sources)]
        await asyncio.sleep(0)  # SQLite's reads never wait, so nothing else would get a turn.


async def rows(
    runs: Runs, run: Run, task: TaskProgress, span: range | None = None
) -> AsyncIterator[list[Row]]:
    """A row for each of a map's items, whatever became of it, a page at a time."""
    result = await runs.map_result(run, task)
    positions = await _positions(runs, run, task.vertex.id) if run.trial else None
    async for page in entries(result, task, span, sources=True):
        found = [row_of(task.vertex, entry) for entry in page]
        yield [r._replace(position=positions[r.position]) for r in found] if positions else found


async def _positions(runs: Runs, run: Run, task: str) -> list[int] | None:
    """Where a trial's items stand in the whole array. Groups stand in none."""
    # It needs Pydantic, which is slow to import.
    from fanfold.orchestration.activities.sampling import read_sample

    vertices = {vertex.id: vertex for vertex in await read_graph(runs.store, run.id)}
    head = vertices[chain_head(vertices, task)]
    sample = None if head.grouped else await read_sample(runs.store, run.id, head.id)
    return sample.indexes if sample else None


async def of_one(runs: Runs, run: Run, task: TaskProgress) -> list[Row]:
    """The rows of a task that is not a map: one for each element of its array, or else one."""
    if task.state != "completed":
        fault = task.node and task.node.fault
        state: State = task.state if task.state in ("failed", "skipped") else "pending"
        return [Row(0, None, None, state, fault.code if fault else None)]
    result = await (await runs.results_of(run)).whole(task.vertex.id)
    answers = result if isinstance(result, list) else [answer_of(task.vertex, result)]
    return [Row(index, None, answer, "completed", None) for index, answer in enumerate(answers)]


def row_of(task: Vertex, entry: Entry) -> Row:
    status, result = entry["status"], entry["result"]
    answer = answer_of(task, result) if status == "completed" else None
    error = result["error_code"] if status == "failed" else None
    return Row(entry["index"], entry.source, answer, status, error, entry.get("group"))

"""Reads a task's result as rows."""

import asyncio
from collections.abc import AsyncIterator, Iterator, Sequence
from dataclasses import replace
from itertools import groupby
from typing import Any

from fanfold import limits
from fanfold.envelopes import ENVELOPED, answer_of
from fanfold.orchestration.activities.collections import MapResult
from fanfold.orchestration.progress import TaskProgress, read_graph
from fanfold.orchestration.records import Run, State, Vertex, chain_head
from fanfold.orchestration.stores.protocols import PAGE
from fanfold.policy.templates import Entry
from fanfold.service.results.row import Row
from fanfold.service.runs import Runs

PAGE_BYTES = 4 * limits.MB
"""About how much of a map's results is read at once."""


def page_size(task: TaskProgress) -> int:
    average = task.size // (task.counts.ended or 1) + 1
    return min(PAGE, PAGE_BYTES // average + 1)


def spans(indexes: Sequence[int]) -> Iterator[range]:
    """Indexes that follow one another are read together."""
    for _, pairs in groupby(enumerate(indexes), lambda pair: pair[1] - pair[0]):
        together = [index for _, index in pairs]
        yield range(together[0], together[-1] + 1)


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
    positions = await positions_in_trial(runs, run, task.vertex.id) if run.trial else None
    async for page in entries(result, task, span, sources=True):
        found = [row_of(task.vertex, entry) for entry in page]
        yield [replace(r, index=positions[r.index]) for r in found] if positions else found


async def positions_in_trial(runs: Runs, run: Run, task: str) -> list[int] | None:
    """Where a trial's items stand in the whole array. Groups stand in none."""
    # It needs Pydantic, which is slow to import.
    from fanfold.orchestration.activities.sampling import read_sample

    vertices = {vertex.id: vertex for vertex in await read_graph(runs.store, run.id)}
    head = vertices[chain_head(vertices, task)]
    sample = None if head.has_trees else await read_sample(runs.store, run.id, head.id)
    return sample.indexes if sample else None


async def of_one(runs: Runs, run: Run, task: TaskProgress) -> list[Row]:
    """The rows of a task that is not a map: one for each element of its array, or else one."""
    if task.state != "completed":
        fault = task.node and task.node.fault
        state: State = task.state if task.state in ("failed", "skipped") else "pending"
        return [Row(0, None, None, state, fault.code if fault else None)]
    result = await result_of(runs, run, task)
    answers = result if isinstance(result, list) else [answer_of(task.vertex.type, result)]
    own: dict[str, Any] = _how(task.vertex, result) | {"reused": task.usage.is_all_reused}
    return [Row(n, None, each, "completed", None, **own) for n, each in enumerate(answers)]


async def result_of(runs: Runs, run: Run, task: TaskProgress) -> Any:
    """A task's whole result. A loop's has the answer of each round, without its envelope."""
    result = await (await runs.results_of(run)).whole(task.vertex.id)
    if task.vertex.type != "repeat" or not isinstance(result, list):
        return result
    from fanfold.policy.rounds import type_of_values

    tasks = await runs.tasks_of(run.id)
    kind = type_of_values(tasks[task.vertex.id], tasks)
    return [answer_of(kind, each) for each in result]


def row_of(task: Vertex, entry: Entry) -> Row:
    answer, status, error = outcome_of(task, entry)
    how = _how(task, entry["result"])
    own: dict[str, Any] = {"group": entry.get("group"), "reused": entry.reused}
    return Row(entry["index"], entry.source, answer, status, error, **own, **how)


def outcome_of(task: Vertex, entry: Entry) -> tuple[Any, State, str | None]:
    """An item's answer, its status, and the code of its failure."""
    status, result = entry["status"], entry["result"]
    answer = answer_of(task.type, result) if status == "completed" else None
    return answer, status, result["error_code"] if status == "failed" else None


def _how(task: Vertex, result: Any) -> dict[str, Any]:
    envelope = result if task.type in ENVELOPED and result else {}
    return {name: envelope[name] for name in ("votes", "rounds") if name in envelope}

"""One page of a map's items beside their answers, or of any array, searched and filtered."""

from collections.abc import AsyncIterator, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NotRequired

from msgspec import Raw, ValidationError
from msgspec.json import Decoder
from typing_extensions import TypedDict

from fanfold import limits
from fanfold.codes import label_of
from fanfold.concurrency import cooperatively
from fanfold.envelopes import answer_of
from fanfold.errors import NotFound
from fanfold.orchestration.activities.empty_results import read_columns
from fanfold.orchestration.node_id import NodeId
from fanfold.orchestration.progress import TaskProgress
from fanfold.orchestration.records import Run, State
from fanfold.service.results import rows
from fanfold.service.results.row import Row
from fanfold.service.runs import Runs
from fanfold.service.status import node_status
from fanfold.values import decode, encode

SEARCHED_AT_ONCE = 20_000
"""Items that one page of a search looks through."""
PAGE_BYTES = 1 * limits.MB
"""A page ends with the row that takes it past this."""

Outcome = Literal["completed", "failed", "skipped", "pending"]

_split = Decoder(list[Raw]).decode


class ListedRow(TypedDict):
    """A `Row` as JSON. An array's row has only the first two."""

    index: int
    source: Any
    """The array's item, or what the map's item began as."""
    answer: NotRequired[Any]
    status: NotRequired[State]
    error: NotRequired[str | None]
    message: NotRequired[str]
    """What went wrong: in a word, or in full where only failed items were asked for."""


class TablePage(TypedDict):
    rows: list[ListedRow]
    total: int
    """How many rows there are without a filter."""
    next: int | None
    """The `start` of the next page. A search may give a short page that has a next one."""
    columns: NotRequired[list[str]]
    """Those of a query whose result has no rows to show them."""


@dataclass(frozen=True)
class Filter:
    search: str = ""
    """Each of its words must be in one of the row's values, in any letter case."""
    status: Outcome | None = None
    error: str | None = None


async def page(runs: Runs, run: Run, name: str, start: int, limit: int, only: Filter) -> TablePage:
    """`name` is a map, a node whose answer is an array, or `input`."""
    task = None if name == "input" else await runs.task(run, NodeId.parse(name).task)
    most = limit if only == Filter() else SEARCHED_AT_ONCE
    if task and task.width is not None and name == task.vertex.id:
        span = range(total := task.width)[start : start + most]
        found = _of_map(runs, run, task, span, only)
    else:
        values = await _array(runs, run, name, task)
        span = range(total := len(values))[start : start + most]
        found = _of_array(values, span)

    kept: list[ListedRow] = []
    words, room, stop = only.search.casefold().split(), PAGE_BYTES, span.stop
    async for row in cooperatively(found):
        if _matches(row, only, words):
            kept.append(row)
            room -= len(encode(row))
        if len(kept) == limit or room < 0:
            stop = row["index"] + 1
            break
    listed: TablePage = {"rows": kept, "total": total, "next": stop if stop < total else None}
    if not total and (columns := await read_columns(runs.store, run.id, name)):
        listed["columns"] = columns
    return listed


async def _of_map(
    runs: Runs, run: Run, task: TaskProgress, span: range, only: Filter
) -> AsyncIterator[ListedRow]:
    result = await runs.map_result(run, task)
    if only.status == "failed" or only.error:
        # The store finds these, so no other item's result is read.
        async for item in result.items(span, state="failed"):
            entry = await result.entry(item.index or 0, item, sources=True)
            row = _listed(rows.row_of(task.vertex, entry))
            yield {**row, "message": item.fault.message} if item.fault else row
        return
    # A row keeps its node's index even in a trial, because pages and links go by that.
    async for entries in rows.entries(result, task, span, sources=True):
        for entry in entries:
            yield _listed(rows.row_of(task.vertex, entry))


def _listed(row: Row) -> ListedRow:
    listed: ListedRow = {"index": row.index, "source": row.source, "answer": row.result}
    listed["status"], listed["error"] = row.status, row.error
    return {**listed, "message": label_of(row.error)} if row.error else listed


async def _array(runs: Runs, run: Run, name: str, task: TaskProgress | None) -> Sequence[Raw]:
    """Its items are left encoded, since a page needs few of them."""
    if task:
        result = (await node_status.node(runs, run, name)).get("result")
        body = encode(result and answer_of(task.vertex.type, result))
    else:
        body = await runs.input(run)
    try:
        return _split(body)
    except ValidationError:
        raise NotFound(f"{name!r} has no table: it is neither a map nor an array") from None


async def _of_array(values: Sequence[Raw], span: range) -> AsyncIterator[ListedRow]:
    for index in span:
        yield {"index": index, "source": decode(values[index])}


def _matches(row: ListedRow, only: Filter, words: list[str]) -> bool:
    if only.status not in (None, row.get("status")) or only.error not in (None, row.get("error")):
        return False
    if not words:
        return True
    text = "\n".join(_texts([row["source"], row.get("answer"), row.get("error")])).casefold()
    return all(word in text for word in words)


def _texts(value: Any) -> Iterator[str]:
    """Keys are left out, because every row has the same ones."""
    if isinstance(value, dict | list):
        for child in value.values() if isinstance(value, dict) else value:
            yield from _texts(child)
    elif value is not None:
        yield str(value)

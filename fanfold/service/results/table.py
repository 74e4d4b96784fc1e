"""A map's items beside their answers, or any array, a page at a time."""

import asyncio
from abc import ABC, abstractmethod
from bisect import bisect_left
from collections import Counter
from collections.abc import AsyncIterator, Sequence
from typing import Any, NotRequired

from msgspec import Raw, ValidationError
from msgspec.json import Decoder
from typing_extensions import TypedDict

from fanfold import limits
from fanfold.codes import label_of
from fanfold.envelopes import answer_of
from fanfold.errors import NotFound
from fanfold.orchestration.activities.collections import MapResult
from fanfold.orchestration.activities.empty_results import read_columns
from fanfold.orchestration.node_id import NodeId
from fanfold.orchestration.progress import TaskProgress
from fanfold.orchestration.records import Run, Vertex
from fanfold.orchestration.stores.protocols import PAGE
from fanfold.policy.labels import identity
from fanfold.policy.templates import Entry
from fanfold.service.results import rows
from fanfold.service.results.view import WHOLE_TABLE, ListedRow, Order, View, reader
from fanfold.service.runs import Runs
from fanfold.service.status import node_status
from fanfold.service.status.failures import kind_of
from fanfold.values import decode, encode

PAGE_BYTES = 1 * limits.MB
"""A page ends with the row that takes it past this."""
VALUE_BYTES = 256
"""A longer value is not listed among a column's."""

_split = Decoder(list[Raw]).decode


class TablePage(TypedDict):
    rows: list[ListedRow]
    total: int
    """How many rows there are without a filter."""
    matched: int
    """How many of them pass it."""
    next: int | None
    """The `start` of the next page."""
    columns: NotRequired[list[str]]
    """Those of a query whose result has no rows to show them."""


class ValueCount(TypedDict):
    value: Any
    count: int


class Values(TypedDict):
    values: list[ValueCount]
    """The commonest first."""
    others: int
    """The rows whose values are rarer, or too long to list."""


class Table(ABC):
    total: int

    @abstractmethod
    def read(self, span: range, view: View) -> AsyncIterator[list[ListedRow]]:
        """The rows in the span, in parts. It may leave out some that the view does not keep."""

    async def scan(self, view: View = WHOLE_TABLE) -> AsyncIterator[list[ListedRow]]:
        """The rows that the view keeps, in parts and unsorted."""
        async for part in self.read(range(self.total), view):
            yield view.keep(part)
            await asyncio.sleep(0)  # SQLite's reads never wait, so nothing else would get a turn.

    async def indexes(self, view: View) -> Sequence[int]:
        """Those of the rows that the view keeps, in its order."""
        if view == WHOLE_TABLE:
            return range(self.total)
        order = Order(view.sort)
        async for part in self.scan(view):
            order.add(part)
        return order.indexes()


class _MapTable(Table):
    """A row keeps its node's index even in a trial, because pages and links go by that."""

    def __init__(self, task: TaskProgress, result: MapResult) -> None:
        self.total = result.count
        self._task = task
        self._result = result

    async def read(self, span: range, view: View) -> AsyncIterator[list[ListedRow]]:
        vertex, result = self._task.vertex, self._result
        if view.status == "failed" or view.error or view.kind:
            # The store finds these, so no other item's result is read.
            async for item in result.items(span, state="failed"):
                entry = await result.entry(item.index or 0, item, sources=True)
                row = _listed(vertex, entry, in_full=True)
                yield [{**row, "kind": kind_of(item.fault)} if view.kind and item.fault else row]
            return
        async for entries in rows.entries(result, self._task, span, sources=True):
            yield [_listed(vertex, entry, in_full=bool(view.search)) for entry in entries]


class _ArrayTable(Table):
    """Its items are left encoded, since a page needs few of them."""

    def __init__(self, values: Sequence[Raw]) -> None:
        self.total = len(values)
        self._values = values

    async def read(self, span: range, view: View) -> AsyncIterator[list[ListedRow]]:
        for start in range(0, len(span), PAGE):
            part = span[start : start + PAGE]
            yield [{"index": index, "source": decode(self._values[index])} for index in part]


def _listed(task: Vertex, entry: Entry, *, in_full: bool) -> ListedRow:
    """A filter reads every row, and making a `Row` of each would slow it down."""
    answer, status, error = rows.outcome_of(task, entry)
    found: ListedRow = {"index": entry["index"], "source": entry.source, "answer": answer}
    found["status"], found["error"] = status, error
    if error:
        found["message"] = entry.cause if in_full else label_of(error)
    return found


async def open_table(runs: Runs, run: Run, name: str) -> Table:
    """`name` is a map, a node whose answer is an array, or `input`."""
    task = None if name == "input" else await runs.task(run, NodeId.parse(name).task)
    if task and task.width is not None and name == task.vertex.id:
        return _MapTable(task, await runs.map_result(run, task))
    body = encode(await _answer(runs, run, name, task)) if task else await runs.input(run)
    try:
        return _ArrayTable(_split(body))
    except ValidationError:
        raise NotFound(f"{name!r} has no table: it is neither a map nor an array") from None


async def _answer(runs: Runs, run: Run, name: str, task: TaskProgress) -> Any:
    if name != task.vertex.id:
        result = (await node_status.node(runs, run, name)).get("result")
    else:
        result = await rows.result_of(runs, run, task) if task.state == "completed" else None
    return answer_of(task.vertex.type, result)


async def page(runs: Runs, run: Run, name: str, start: int, limit: int, view: View) -> TablePage:
    """Without a sort, `start` is a row's index, so pages hold still while a run adds matches."""
    table = await open_table(runs, run, name)
    indexes = await table.indexes(view)
    first = start if view.sort else bisect_left(indexes, start)
    kept, taken = await _rows_at(table, indexes[first : first + limit], view)
    stop = first + taken
    following = None if stop >= len(indexes) else stop if view.sort else indexes[stop]
    found = TablePage(rows=kept, total=table.total, matched=len(indexes), next=following)
    if not table.total and (columns := await read_columns(runs.store, run.id, name)):
        found["columns"] = columns
    return found


async def _rows_at(table: Table, indexes: Sequence[int], view: View) -> tuple[list[ListedRow], int]:
    """As many as fit a page, and how many indexes that took. A row may have stopped matching."""
    kept, room = list[ListedRow](), PAGE_BYTES
    for span in rows.spans(indexes):
        async for part in table.read(span, view):
            for row in view.keep(part):
                kept.append(row)
                if (room := room - len(encode(row))) < 0:
                    return kept, indexes.index(row["index"]) + 1
    return kept, len(indexes)


async def values(runs: Runs, run: Run, name: str, column: str, limit: int, view: View) -> Values:
    """A column's values among the rows that the view keeps."""
    read, counts, matched = reader(column), Counter[bytes](), 0
    async for part in (await open_table(runs, run, name)).scan(view):
        keys = (identity(read(row)) for row in part)
        counts.update(key for key in keys if len(key) <= VALUE_BYTES)
        matched += len(part)
    found = [ValueCount(value=decode(key), count=n) for key, n in counts.most_common(limit)]
    return {"values": found, "others": matched - sum(each["count"] for each in found)}

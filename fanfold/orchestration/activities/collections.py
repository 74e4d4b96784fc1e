"""Arrays of any length, behind one interface whichever task made them.

A map's items come from a collection, a map's result is one, and a reduce or a query reads one.
"""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Awaitable, Callable
from functools import partial
from typing import Any

from msgspec import convert

from fanfold.inputs import FailedRow, Omissions
from fanfold.orchestration import validity
from fanfold.orchestration.records import SETTLED, Graph, Node, Run, chain_head
from fanfold.orchestration.stores.protocols import Store, lost, read_document, scan
from fanfold.policy.templates import Entry
from fanfold.values import decode, encode

SOURCES_PAGE = 100
"""Items in one stored page. It is part of the stored format."""
WRITES_AT_ONCE = 32
PREVIEW = 200

Load = Callable[[str], Awaitable[Any]]
"""It gives a document's decoded value."""


def preview(item: Any) -> str:
    """Keys keep their order, because a table's first column is usually what names the row."""
    return (item if isinstance(item, str) else encode(item).decode())[:PREVIEW]


def value_of(node: Node) -> Any:
    if node.state == "failed" and node.fault:
        return {"failed": True, "error_code": node.fault.code}
    return decode(node.result) if node.result else None


async def read_omissions(store: Store, run: Run) -> Omissions:
    if not run.has_omissions:
        return Omissions()
    return convert(await read_document(store.documents, run.id, "omissions"), Omissions)


class Collection(ABC):
    count: int

    @abstractmethod
    async def page(self, start: int, stop: int) -> list[Any]: ...

    @abstractmethod
    def values(self, *, sources: bool = False) -> AsyncIterator[Any]:
        """The values that are there to use, in order. `sources` asks for each entry's source."""


class Array(Collection):
    """An array in the input, or in the result of a task that is not a map.

    Among its `values`, each row that the input lacks is a `FailedRow`.
    """

    def __init__(self, values: list[Any]) -> None:
        self.count = len(values)
        self._values = values

    async def page(self, start: int, stop: int) -> list[Any]:
        return [v.source if isinstance(v, FailedRow) else v for v in self._values[start:stop]]

    def failure(self, index: int) -> FailedRow | None:
        return value if isinstance(value := self._values[index], FailedRow) else None

    async def values(self, *, sources: bool = False) -> AsyncIterator[Any]:
        for value in self._values:
            yield value


class Sources:
    """The items that a chain of maps begins with, stored in pages so that one can be read alone."""

    def __init__(self, head: Node, load: Load) -> None:
        """`head` is any node of the chain's first map."""
        self._folder = f"items/{head.task}/{head.digest}"
        self._load = load
        self._last: tuple[str, list[Any]] = "", []

    async def write(self, items: Collection, put: Callable[[str, bytes], Awaitable[None]]) -> None:
        async def write_page(start: int) -> None:
            await put(self._page(start), encode(await items.page(start, start + SOURCES_PAGE)))

        starts = range(0, items.count, SOURCES_PAGE)
        for group in range(0, len(starts), WRITES_AT_ONCE):
            await asyncio.gather(*map(write_page, starts[group : group + WRITES_AT_ONCE]))

    async def read(self, index: int) -> Any:
        if (name := self._page(index)) != self._last[0]:
            self._last = name, await self._load(name)
        return self._last[1][index % SOURCES_PAGE]

    def _page(self, index: int) -> str:
        return f"{self._folder}/{index // SOURCES_PAGE}"


class Entries(Collection):
    """An entry for each of a map's items. Its `values` are the completed ones."""

    @abstractmethod
    def entries(self, span: range, *, sources: bool = False) -> AsyncIterator[Entry]: ...

    async def page(self, start: int, stop: int) -> list[Any]:
        return [entry async for entry in self.entries(range(self.count)[start:stop])]

    async def values(self, *, sources: bool = False) -> AsyncIterator[Entry]:
        async for entry in self.entries(range(self.count), sources=sources):
            if entry["status"] == "completed":
                yield entry


class MapResult(Entries):
    """A map's entries in the store."""

    def __init__(self, store: Store, run: Run, node: Node, sources: Sources, grouped: bool) -> None:
        self.count = node.width or 0
        self.task = node.task
        self.digest = node.digest
        self.sources = sources
        self.grouped = grouped
        """Whether its items are the groups of a reduce. The source of each is `{group}`."""
        self._store = store
        self._run = run
        self._node = node

    async def entries(self, span: range, *, sources: bool = False) -> AsyncIterator[Entry]:
        """One for each index. In a map that has not ended, some are `pending`."""
        items = (item async for item in self.items(span, results=True) if item.state in SETTLED)
        item = await anext(items, None)
        for index in span:
            found = item if item and item.index == index else None
            yield await self.entry(index, found, sources=sources)
            if found:
                item = await anext(items, None)

    async def values(self, *, sources: bool = False) -> AsyncIterator[Entry]:
        async for item in self.items(range(self.count), state="completed", results=True):
            yield await self.entry(item.index or 0, item, sources=sources)

    async def entry(self, index: int, item: Node | None, *, sources: bool = False) -> Entry:
        entry = Entry(index=index, status=item.state if item else "pending")
        if sources or self.grouped:
            entry.source = await self.sources.read(index)
        if self.grouped:
            entry["group"] = entry.source["group"]
        entry.reused = bool(item and item.usage.is_all_reused)
        entry.cause = item.fault.in_full if item and item.fault else ""
        entry["result"] = item and value_of(item)
        return entry

    def missing(self) -> AsyncIterator[Node]:
        return self.items(range(self.count), state="failed")

    async def items(self, span: range, **only: Any) -> AsyncIterator[Node]:
        """The nodes that count today. `only` is as for `scan`."""
        async for item in scan(self._store.nodes, self._run.id, self.task, span, **only):
            if validity.is_current_item(self._run, self._node, item):
                yield item


class Results:
    """The results of one run's tasks."""

    def __init__(self, store: Store, run: Run, graph: Graph, load: Load | None = None) -> None:
        self._store = store
        self._run = run
        self._vertices = {vertex.id: vertex for vertex in graph}
        self._load = load or partial(read_document, store.documents, run.id)

    async def whole(self, task: str, *, sources: bool = False) -> Any:
        node = await self._store.nodes.get(self._run.id, task)
        if not node or node.width is None:
            return node and value_of(node)
        entries = (await self.of_map(task)).entries(range(node.width), sources=sources)
        return [entry async for entry in entries]

    async def of_map(self, task: str) -> MapResult:
        head = chain_head(self._vertices, task)
        node = await self._node(task)
        sources = Sources(node if head == task else await self._node(head), self._load)
        return MapResult(self._store, self._run, node, sources, self._vertices[task].grouped)

    async def _node(self, task: str) -> Node:
        if not (node := await self._store.nodes.get(self._run.id, task)):
            raise lost(self._run.id, f"the result of {task}")
        return node

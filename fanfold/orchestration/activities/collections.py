"""Arrays of any length, behind one interface whichever task made them.

A map's items come from a collection, a map's result is one, and a reduce reads one.
"""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Any

from fanfold.orchestration import validity
from fanfold.orchestration.records import SETTLED, Node, Run
from fanfold.orchestration.stores.protocols import Store, scan
from fanfold.values import decode, encode

SOURCES_PAGE = 100
"""Items in one stored page. It is part of the stored format."""
WRITES_AT_ONCE = 32


def value_of(node: Node) -> Any:
    if node.state == "failed" and node.fault:
        return {"failed": True, "error_code": node.fault.code}
    return decode(node.result) if node.result else None


def entry_of(node: Node) -> dict[str, Any]:
    """An item as it stands in its map's result."""
    return {"index": node.index, "status": node.state, "result": value_of(node)}


async def result_of(store: Store, run: Run, task: str) -> Any:
    """A task's whole result."""
    node = await store.nodes.get(run.id, task)
    if node and node.width is not None:
        return await MapResult(store, run, node).page(0, node.width)
    return node and value_of(node)


class Collection(ABC):
    count: int

    @abstractmethod
    async def page(self, start: int, stop: int) -> list[Any]: ...

    @abstractmethod
    def values(self) -> AsyncIterator[Any]:
        """The values that are there to use, in order."""


class Array(Collection):
    """An array in the input, or in the result of a task that is not a map."""

    def __init__(self, values: list[Any]) -> None:
        self.count = len(values)
        self._values = values

    async def page(self, start: int, stop: int) -> list[Any]:
        return self._values[start:stop]

    async def values(self) -> AsyncIterator[Any]:
        for value in self._values:
            yield value


class MapResult(Collection):
    """An entry for each of a map's items. Its `values` are the completed ones."""

    def __init__(self, store: Store, run: Run, node: Node) -> None:
        self.count = node.width or 0
        self.task = node.task
        self._store = store
        self._run = run
        self._node = node

    async def page(self, start: int, stop: int) -> list[Any]:
        """In a map that has not ended, some entries are `pending`."""
        span = range(self.count)[start:stop]
        found = {
            item.index: entry_of(item)
            async for item in self.items(span, results=True)
            if item.state in SETTLED
        }
        return [found.get(i) or {"index": i, "status": "pending", "result": None} for i in span]

    async def values(self) -> AsyncIterator[Any]:
        async for item in self.items(range(self.count), state="completed", results=True):
            yield entry_of(item)

    def missing(self) -> AsyncIterator[Node]:
        return self.items(range(self.count), state="failed")

    async def items(self, span: range, **only: Any) -> AsyncIterator[Node]:
        """The nodes that count today. `only` is as for `scan`."""
        async for item in scan(self._store.nodes, self._run.id, self.task, span, **only):
            if validity.is_current_item(self._run, self._node, item):
                yield item


class Sources:
    """The items that a chain of maps begins with, stored in pages so that one can be read alone."""

    def __init__(self, head: Node) -> None:
        """`head` is any node of the chain's first map."""
        self._folder = f"items/{head.task}/{head.digest}"

    async def write(self, items: Collection, put: Callable[[str, bytes], Awaitable[None]]) -> None:
        async def write_page(start: int) -> None:
            await put(self._page(start), encode(await items.page(start, start + SOURCES_PAGE)))

        starts = range(0, items.count, SOURCES_PAGE)
        for group in range(0, len(starts), WRITES_AT_ONCE):
            await asyncio.gather(*map(write_page, starts[group : group + WRITES_AT_ONCE]))

    async def read(self, index: int, load: Callable[[str], Awaitable[Any]]) -> Any:
        """`load` gives a document's decoded value."""
        return (await load(self._page(index)))[index % SOURCES_PAGE]

    def _page(self, index: int) -> str:
        return f"{self._folder}/{index // SOURCES_PAGE}"

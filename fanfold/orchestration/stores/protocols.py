"""What a store must do. Every method raises StoreError when it cannot."""

import asyncio
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Mapping, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Protocol
from weakref import WeakValueDictionary

from fanfold.errors import NotFound
from fanfold.orchestration.records import Message, Node, Run, State, Tally

if TYPE_CHECKING:
    from fanfold.logs import Entry

PAGE = 500


class Store(Protocol):
    """An awaited write is durable when it returns. The others follow soon, in order."""

    async def create_run(self, run: Run, documents: Mapping[str, bytes]) -> bool:
        """All or nothing. False, and no change, if the id is taken."""

    async def run(self, run_id: str) -> Run | None: ...

    async def update_run(self, run_id: str, change: Callable[[Run], Run | None]) -> Run:
        """Atomically apply `change`, which may be called again, raise, or decline with None.

        Sets `version` and `updated`, and returns what is then stored. Raises NotFound.
        """

    async def changed(self, run: Run, timeout: float) -> Run:
        """The run as soon as any process changes it, or as it is after `timeout` seconds."""

    async def runs(
        self,
        *,
        agent: str | None = None,
        session: str | None = None,
        active: bool = False,
        owed: bool = False,
        before: float | None = None,
        limit: int = 25,
    ) -> list[Run]:
        """Newest first. `owed`: stopped, with a notice owed. `before`: created before then."""

    async def delete_run(self, run_id: str) -> None:
        """With its documents, nodes and log."""

    async def put_document(self, run_id: str, name: str, body: bytes) -> None: ...

    async def document(self, run_id: str, name: str) -> bytes | None: ...

    async def put_node(self, run_id: str, node: Node) -> None:
        """Ignored if a later epoch has the node, or if it has completed under this same epoch."""

    def note_node(self, run_id: str, node: Node) -> None:
        """`put_node` without waiting, for progress that a crash may lose."""

    async def node(self, run_id: str, task: str, index: int | None = None) -> Node | None:
        """With its result."""

    async def task_nodes(self, run_id: str) -> list[Node]:
        """Every node that has no index, without results."""

    async def nodes(
        self,
        run_id: str,
        task: str,
        start: int,
        stop: int,
        *,
        state: State | None = None,
        results: bool = False,
        limit: int = PAGE,
    ) -> list[Node]:
        """A task's first `limit` nodes with `start <= index < stop`, in order."""

    async def tallies(self, run_id: str) -> list[Tally]:
        """Over the nodes that have an index."""

    def log(self, run_id: str, entry: "Entry") -> None:
        """Append without waiting. Safe from any thread."""

    async def logs(
        self,
        run_id: str,
        *,
        node: str | None = None,
        events: Collection[str] | None = None,
        after: int = 0,
        limit: int = PAGE,
    ) -> list["Entry"]:
        """Oldest first, each with a rising `seq`. A task's id selects its items and batches too."""

    async def add_messages(self, agent: str, session: str, messages: Sequence[Message]) -> None: ...

    async def messages(self, agent: str, session: str, limit: int) -> list[Message]:
        """The last `limit`, oldest first."""

    async def delete_messages(self, before: float) -> None:
        """Forget the sessions that have been silent since then, and their attachments."""

    async def close(self) -> None:
        """Finish the writes that nobody waited for."""


class Watchers:
    """`Store.changed`: at once for this process's changes, and within `poll` seconds for others."""

    def __init__(self, read: Callable[[str], Awaitable[Run | None]], poll: float) -> None:
        self._read = read
        self._poll = poll
        self._watched: WeakValueDictionary[str, asyncio.Event] = WeakValueDictionary()

    def wake(self, run_id: str) -> None:
        if watchers := self._watched.pop(run_id, None):
            watchers.set()

    async def changed(self, run: Run, timeout: float) -> Run:
        deadline = time.monotonic() + timeout
        while True:
            woken = self._watched.setdefault(run.id, asyncio.Event())
            if not (latest := await self._read(run.id)):
                raise NotFound(f"the run {run.id!r} was deleted")
            if latest.version != run.version or (left := deadline - time.monotonic()) <= 0:
                return latest
            with suppress(TimeoutError):
                async with asyncio.timeout(min(left, self._poll)):
                    await woken.wait()


async def scan(
    store: Store,
    run_id: str,
    task: str,
    start: int,
    stop: int,
    *,
    state: State | None = None,
    results: bool = False,
) -> AsyncIterator[Node]:
    """All of `Store.nodes`, a page at a time."""
    while start < stop:
        page = await store.nodes(run_id, task, start, stop, state=state, results=results)
        for node in page:
            yield node
        start = (page[-1].index or 0) + 1 if len(page) == PAGE else stop

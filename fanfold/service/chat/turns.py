"""Agents' turns outlive the requests that began them: a closed tab must not lose one."""

import asyncio
from collections.abc import AsyncIterator, Callable, Coroutine, Hashable
from contextlib import asynccontextmanager, closing
from dataclasses import dataclass, field
from typing import Any, TypeVar
from weakref import WeakValueDictionary

from fanfold.concurrency import Pace, cancel
from fanfold.errors import Conflict, Stopping
from fanfold.orchestration.records import Message
from fanfold.orchestration.stores.protocols import Store
from fanfold.service.background.leases import alone_among_servers
from fanfold.specialists.turn import Event

T = TypeVar("T")
Listener = Callable[[Event], None]

UNCOLLECTED_SECONDS = 600
"""How long a turn with a key is kept after it ends, for its caller to come back."""


class Stopped(Conflict):
    """A person stopped the turn."""


@dataclass(eq=False)
class OpenTurn:
    """A chat's turn that has not ended, as far as it has come."""

    slug: str
    session: str
    asked: Message
    listener: Listener | None
    runs: list[str] = field(default_factory=list)
    tool: str | None = None
    """The tool that it is waiting for."""
    _earlier: list[str] = field(default_factory=list)
    _words: list[str] = field(default_factory=list)

    def hear(self, event: Event) -> None:
        self.tool = event["tool_name"] if event["type"] == "tool_start" else None
        if event["type"] == "delta":
            self._words.append(event["content"])
        elif self._words:
            self._earlier.append("".join(self._words).strip())
            self._words.clear()
        if self.listener:
            self.listener(event)

    def ending_with(self, last: str) -> str:
        """What was streamed before each tool call, and then `last`."""
        return "\n\n".join(filter(None, [*self._earlier, last]))

    @property
    def reply(self) -> str:
        return self.ending_with("".join(self._words))


@dataclass
class _Chat:
    arrivals: asyncio.Lock = field(default_factory=asyncio.Lock)
    lock: asyncio.Lock = field(default_factory=asyncio.Lock)
    turns: dict[OpenTurn, asyncio.Timeout] = field(default_factory=dict)


class Turns:
    def __init__(self, store: Store) -> None:
        self._store = store
        self.stopping = asyncio.Event()
        """Once it is set, callers that follow a run stop waiting."""
        self._tasks: set[asyncio.Task[Any]] = set()
        self._by_key: dict[Hashable, asyncio.Task[Any]] = {}
        self._chats: WeakValueDictionary[tuple[str, str], _Chat] = WeakValueDictionary()
        self._pace = Pace(1)

    @asynccontextmanager
    async def arriving(self, slug: str, session: str) -> AsyncIterator[None]:
        """A chat receives one message at a time, without waiting for the turns ahead of it."""
        chat = self._chats.setdefault((slug, session), _Chat())
        async with chat.arrivals:
            yield

    @asynccontextmanager
    async def taking(self, turn: OpenTurn) -> AsyncIterator[None]:
        """A chat takes one turn at a time. Raises `Stopped` if `stop` is called meanwhile."""
        chat = self._chats.setdefault((turn.slug, turn.session), _Chat())
        # A timeout cancels only the block, whereas the task may have more to do than this turn.
        chat.turns[turn] = stop = asyncio.timeout(None)
        lease = alone_among_servers(self._store, f"chat/{turn.slug}/{turn.session}")
        try:
            async with stop, chat.lock, lease:
                yield
        except TimeoutError:
            if stop.expired():
                raise Stopped("the turn was stopped") from None
            raise
        finally:
            del chat.turns[turn]

    def open(self, slug: str, session: str) -> list[OpenTurn]:
        """The chat's turn in this process, and then those that wait behind it."""
        return list(self._chats.get((slug, session), _Chat()).turns)

    def stop(self, slug: str, session: str) -> int:
        """Stop the turns of the person's messages, and count them. Runs that they started go on.

        Only if there are none is a notification stopped, since its report is then lost.
        """
        turns = self._chats.get((slug, session), _Chat()).turns
        stops = [stop for turn, stop in turns.items() if not turn.asked.notification]
        stops = stops or list(turns.values())[:1]
        for stop in stops:
            if not stop.expired():
                stop.reschedule(0)
        return len(stops)

    def begin(self, turn: Coroutine[Any, Any, T], key: Hashable = None) -> asyncio.Task[T]:
        """If a turn with the same `key` has yet to be collected, it is that turn instead."""
        if earlier := self._by_key.get(key):
            turn.close()
            return earlier

        async def paced() -> T:
            with closing(turn):
                await self._pace.wait()
                return await turn

        task = asyncio.create_task(paced())
        self._tasks.add(task)
        task.add_done_callback(lambda _: self._ended(task, key))
        if key is not None:
            self._by_key[key] = task
        return task

    def _ended(self, task: asyncio.Task[Any], key: Hashable) -> None:
        self._tasks.remove(task)
        if not task.cancelled():
            task.exception()  # The turn has logged it, and its caller may be gone.
        if key is not None:
            task.get_loop().call_later(UNCOLLECTED_SECONDS, self._forget, task, key)

    def _forget(self, task: asyncio.Task[Any], key: Hashable) -> None:
        # The key may since have begun another turn, which its caller has yet to collect.
        if self._by_key.get(key) is task:
            del self._by_key[key]

    async def collect(self, task: asyncio.Task[T], key: Hashable = None) -> T:
        """Wait for a turn's reply. If the waiter is canceled, the turn goes on."""
        await asyncio.wait([task])
        self._forget(task, key)
        if task.cancelled():
            raise Stopping("the server stopped before the turn ended; send it again")
        return task.result()

    async def finish(self, grace: float = 0) -> None:
        """Give the turns in flight that many seconds to end, and then cancel them."""
        self.stopping.set()
        if self._tasks and grace:
            await asyncio.wait(self._tasks, timeout=grace)
        await cancel(list(self._tasks))

    def interrupt(self) -> None:
        for task in self._tasks:
            task.cancel()

"""Agents' turns outlive the requests that began them: a closed tab must not lose one."""

import asyncio
from collections.abc import Coroutine, Hashable
from contextlib import closing
from typing import Any, TypeVar
from weakref import WeakValueDictionary

from fanfold.concurrency import Pace, cancel
from fanfold.errors import Stopping

T = TypeVar("T")

UNCOLLECTED_SECONDS = 600
"""How long a turn with a key is kept after it ends, for its caller to come back."""


class Turns:
    def __init__(self) -> None:
        self.stopping = asyncio.Event()
        """Once it is set, callers that follow a run stop waiting."""
        self._tasks: set[asyncio.Task[Any]] = set()
        self._by_key: dict[Hashable, asyncio.Task[Any]] = {}
        self._chats: WeakValueDictionary[tuple[str, str], asyncio.Lock] = WeakValueDictionary()
        self._pace = Pace(1)

    def lock(self, agent: str, session: str) -> asyncio.Lock:
        """A chat takes one turn at a time."""
        return self._chats.setdefault((agent, session), asyncio.Lock())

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

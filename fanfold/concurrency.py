"""What asyncio leaves to its users: a bounded cancel, a paced start and a readers-writer lock."""

import asyncio
from collections.abc import AsyncIterator, Collection
from contextlib import asynccontextmanager
from typing import Any, TypeVar

T = TypeVar("T")


async def cancel(tasks: Collection[asyncio.Task[Any]], timeout: float = 2) -> None:
    """Wait `timeout` seconds at most, because a user's tool may ignore being canceled."""
    for task in tasks:
        task.cancel()
    if tasks:
        await asyncio.wait(tasks, timeout=timeout)


async def cooperatively(items: AsyncIterator[T], per_round: int = 500) -> AsyncIterator[T]:
    """Let other tasks run during a long scan. A read of SQLite never yields to the loop."""
    count = 0
    async for item in items:
        yield item
        if not (count := count + 1) % per_round:
            await asyncio.sleep(0)


class Pace:
    """Lets only a few tasks start in each round of the event loop.

    A round runs everything that is ready before it answers any caller, so a thousand nodes that
    started together would hold up HTTP for a second.
    """

    def __init__(self, per_round: int) -> None:
        self._room = asyncio.Semaphore(per_round)

    async def wait(self) -> None:
        async with self._room:
            await asyncio.sleep(0)


class SharedLock:
    """Many may hold it, or one alone. Those who come after that one wait behind it."""

    def __init__(self) -> None:
        self._door = asyncio.Lock()
        self._holders = 0
        self._free = asyncio.Event()
        self._free.set()

    @asynccontextmanager
    async def hold(self, *, alone: bool) -> AsyncIterator[None]:
        async with self._door:
            if alone:
                await self._free.wait()
                yield
                return
        self._holders += 1
        self._free.clear()
        try:
            yield
        finally:
            self._holders -= 1
            if not self._holders:
                self._free.set()

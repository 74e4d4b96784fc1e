"""Agents' turns outlive the requests that began them: a closed tab must not lose one."""

import asyncio
from collections.abc import Coroutine
from contextlib import closing
from typing import Any, TypeVar

from fastapi import HTTPException

from fanfold.pacing import Pace

T = TypeVar("T")


class Turns:
    def __init__(self) -> None:
        self.stopping = asyncio.Event()
        self._tasks: set[asyncio.Task[Any]] = set()
        self._pace = Pace(1)

    def begin(self, turn: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        async def paced() -> T:
            with closing(turn):
                await self._pace.wait()
                return await turn

        task = asyncio.create_task(paced())
        self._tasks.add(task)
        task.add_done_callback(self._forget)
        return task

    def _forget(self, task: asyncio.Task[Any]) -> None:
        self._tasks.remove(task)
        if not task.cancelled():
            task.exception()  # The turn has logged it, and its caller may be gone.

    async def finish(self, grace: float) -> None:
        """Give the turns in flight that many seconds to end."""
        self.stopping.set()
        if self._tasks:
            await asyncio.wait(self._tasks, timeout=grace)
        self.interrupt()

    def interrupt(self) -> None:
        for task in self._tasks:
            task.cancel()


async def reply_of(turn: asyncio.Task[T]) -> T:
    """Wait for a turn. If the waiter is canceled, the turn goes on."""
    await asyncio.wait([turn])
    if turn.cancelled():
        raise HTTPException(503, "the server stopped before the turn ended; send it again")
    return turn.result()

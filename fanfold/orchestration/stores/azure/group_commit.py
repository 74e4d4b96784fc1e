"""Group commit: what arrives while a run's write is under way shares the next one."""

import asyncio
from collections import defaultdict
from collections.abc import Awaitable, Callable
from contextlib import suppress
from contextvars import Context
from typing import Generic, TypeVar

from fanfold.errors import StoreError

T = TypeVar("T")

LINGER = 0.02
"""Seconds that a write which nobody awaits may wait for company."""


class Lanes(Generic[T]):
    """One ordered lane of writes for each run. Belongs to one event loop."""

    def __init__(self, commit: Callable[[str, list[T]], Awaitable[None]]) -> None:
        self._commit = commit
        self._waiting: defaultdict[str, list[T]] = defaultdict(list)
        self._callers: defaultdict[str, list[asyncio.Future[None]]] = defaultdict(list)
        self._drains: dict[str, asyncio.Task[None]] = {}

    def later(self, run_id: str, item: T) -> None:
        if run_id not in self._waiting:
            asyncio.get_running_loop().call_later(LINGER, self._start, run_id)
        self._waiting[run_id].append(item)

    async def write(self, run_id: str, *items: T) -> None:
        """With all before them. They are written even if the caller is canceled."""
        done = asyncio.get_running_loop().create_future()
        self._waiting[run_id] += items
        self._callers[run_id].append(done)
        self._start(run_id)
        await done

    async def settle(self, run_id: str) -> None:
        """Wait for the writes so far, whose failure is not the caller's."""
        if run_id in self._waiting or run_id in self._drains:
            with suppress(StoreError):
                await self.write(run_id)

    async def close(self) -> None:
        await asyncio.gather(*map(self.settle, {*self._waiting, *self._drains}))

    def _start(self, run_id: str) -> None:
        if run_id in self._waiting and run_id not in self._drains:
            # In a context of its own, so that nothing it logs is put down to one node.
            self._drains[run_id] = asyncio.create_task(self._drain(run_id), context=Context())

    async def _drain(self, run_id: str) -> None:
        try:
            while run_id in self._waiting:
                items, callers = self._waiting.pop(run_id), self._callers.pop(run_id, [])
                failure = None
                try:
                    if items:
                        await self._commit(run_id, items)
                except Exception as error:
                    failure = error
                for caller in callers:
                    if not caller.done():
                        caller.set_exception(failure) if failure else caller.set_result(None)
        finally:
            del self._drains[run_id]

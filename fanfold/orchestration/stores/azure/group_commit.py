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
"""Seconds that a write which nobody awaits is held, so that it shares a commit with others."""


class GroupCommit(Generic[T]):
    """Each run's writes land in order. It belongs to one event loop."""

    def __init__(self, commit: Callable[[str, list[T]], Awaitable[None]]) -> None:
        self._commit = commit
        self._waiting: defaultdict[str, list[T]] = defaultdict(list)
        self._callers: defaultdict[str, list[asyncio.Future[None]]] = defaultdict(list)
        self._drains: dict[str, asyncio.Task[None]] = {}
        self._closed = False

    def later(self, run_id: str, item: T) -> None:
        # A tool that outlived its timeout may still log after everything has closed.
        if self._closed:
            return
        if run_id not in self._waiting:
            asyncio.get_running_loop().call_later(LINGER, self._start, run_id)
        self._waiting[run_id].append(item)

    async def write(self, run_id: str, *items: T) -> None:
        """Write these, and all that came before, even if the caller is canceled."""
        done = asyncio.get_running_loop().create_future()
        self._waiting[run_id] += items
        self._callers[run_id].append(done)
        self._start(run_id)
        await done

    async def settle(self, run_id: str) -> None:
        """Wait for the writes so far. If they fail, that is not this caller's error."""
        if run_id in self._waiting or run_id in self._drains:
            with suppress(StoreError):
                await self.write(run_id)

    async def close(self) -> None:
        self._closed = True
        await asyncio.gather(*map(self.settle, {*self._waiting, *self._drains}))

    def _start(self, run_id: str) -> None:
        if run_id in self._waiting and run_id not in self._drains:
            # It writes for many nodes, so it must not log under the one that started it.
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

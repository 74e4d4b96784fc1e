"""`RunStore.changed`, for stores that cannot push a change to another process."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from weakref import WeakValueDictionary

from fanfold.errors import NotFound
from fanfold.orchestration.records import Run


class Watchers:
    """Sees this process's changes at once, and those of others within `poll` seconds."""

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

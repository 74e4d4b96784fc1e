"""`RunStore.changed`, for stores that cannot push a change to another process."""

import asyncio
from collections import defaultdict
from collections.abc import Awaitable, Callable, Collection, Mapping
from contextlib import suppress
from contextvars import Context

from fanfold.errors import NotFound, StoreError
from fanfold.orchestration.records import Run

ReadVersions = Callable[[Collection[str]], Awaitable[Mapping[str, int] | None]]
"""The version of each of these runs that exists, or None if none can have changed."""


class Watchers:
    """Sees this process's changes at once, and those of others within `poll` seconds.

    One task polls for all the watchers, since a server may have thousands of waiting runs.
    """

    def __init__(
        self, read: Callable[[str], Awaitable[Run | None]], versions: ReadVersions, poll: float
    ) -> None:
        self._read = read
        self._versions = versions
        self._poll = poll
        self._watchers: defaultdict[str, dict[asyncio.Event, int]] = defaultdict(dict)
        """Each run's watchers, with the version of the run that each one knows."""
        self._poller: asyncio.Task[None] | None = None

    def wake(self, run_id: str, version: int | None = None) -> None:
        """Wake the run's watchers, other than those that know this version."""
        for woken, known in self._watchers.get(run_id, {}).items():
            if known != version:
                woken.set()

    async def changed(self, run: Run, timeout: float) -> Run:
        woken = asyncio.Event()
        self._watchers[run.id][woken] = run.version
        self._poller = self._poller or asyncio.create_task(self._keep_polling(), context=Context())
        try:
            latest = await self._read(run.id)
            if latest and latest.version == run.version:
                with suppress(TimeoutError):
                    async with asyncio.timeout(timeout):
                        await woken.wait()
                latest = await self._read(run.id)
        finally:
            self._forget(run.id, woken)
        if not latest:
            raise NotFound(f"the run {run.id!r} was deleted")
        return latest

    def _forget(self, run_id: str, woken: asyncio.Event) -> None:
        del self._watchers[run_id][woken]
        if not self._watchers[run_id]:
            del self._watchers[run_id]
        if self._poller and not self._watchers:
            self._poller.cancel()
            self._poller = None

    async def _keep_polling(self) -> None:
        while True:
            await asyncio.sleep(self._poll)
            watched = list(self._watchers)
            try:
                versions = await self._versions(watched)
            except StoreError:
                versions = {}  # Every watcher wakes, and meets the error in its own read.
            if versions is not None:
                for run_id in watched:
                    self.wake(run_id, versions.get(run_id))

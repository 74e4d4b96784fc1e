"""Whether this process can do its work: its store answers, and it is not stopping.

Models are left out. Every process shares their outages, and runs wait those out.
"""

import asyncio
import time
from collections.abc import Callable

from fanfold.errors import StoreError
from fanfold.logs import log
from fanfold.orchestration.stores.protocols import Store

TIMEOUT = 3.0
"""Seconds for the store to answer."""
FRESH = 1.0
"""Seconds between reads. Anyone may probe, and some stores charge for each read."""


class Readiness:
    def __init__(self, store: Callable[[], Store], working: Callable[[], bool]) -> None:
        """`working` says whether the process has started, and has not begun to stop."""
        self._store = store
        self._working = working
        self._read: asyncio.Task[str | None] | None = None
        self._began = 0.0
        self._logged: str | None = None

    async def reply(self) -> tuple[dict[str, str], int]:
        """The body and the HTTP status for a probe. Only the log has the cause."""
        if self._working() and await self._store_answers():
            return {"status": "ready"}, 200
        return {"status": "not ready"}, 503

    async def _store_answers(self) -> bool:
        """Probes share one read. A late one is not canceled, since its thread might go on."""
        read, now = self._read, time.monotonic()
        if not read or (read.done() and now > self._began + FRESH):
            read = self._read = asyncio.create_task(self._store_error())
            self._began = now
        await asyncio.wait([read], timeout=self._began + TIMEOUT - now)
        cause = read.result() if read.done() else "the store does not answer"
        if cause and cause != self._logged:
            log.warning("not_ready", cause=cause)
        self._logged = cause
        return not cause

    async def _store_error(self) -> str | None:
        try:
            await self._store().runs.get("ready")
        except StoreError as error:
            return str(error)
        return None

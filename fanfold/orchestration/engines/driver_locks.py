"""How a process that drives runs shows that it lives.

It holds a file lock, so its own machine knows of its death at once. In a shared store it also
renews a lease, for the other machines.
"""

import asyncio
import time
from collections.abc import Awaitable
from contextlib import suppress
from contextvars import Context
from pathlib import Path

from filelock import FileLock, Timeout

from fanfold.concurrency import cancel
from fanfold.errors import StoreError
from fanfold.orchestration.stores.protocols import Store
from fanfold.values import decode, encode

RENEW_EVERY = 5.0
SILENCE = 30.0
"""Seconds without a renewal, after which a driver on another machine may be dead."""
SECOND_LOOK = 2.0
LEASE = 600.0


class DriverLock:
    def __init__(self, home: Path, store: Store, driver: str) -> None:
        self.driver = driver
        self._store = store
        self._file = _file_lock(home, driver)
        self._file.acquire()
        self._keeper: asyncio.Task[None] | None = None
        if store.shared:
            # The first write is asked for now, so it lands before any run that names this driver.
            self._keeper = asyncio.create_task(
                self._keep_renewing(self._renew()), context=Context()
            )

    def _renew(self) -> Awaitable[bool]:
        return self._store.leases.hold(
            _lease(self.driver), "", LEASE, lambda _: encode(time.time())
        )

    async def _keep_renewing(self, renewal: Awaitable[bool]) -> None:
        while True:
            with suppress(StoreError):
                await renewal
            await asyncio.sleep(RENEW_EVERY)
            renewal = self._renew()

    async def release(self) -> None:
        if self._keeper:
            await cancel([self._keeper])
            with suppress(StoreError):
                await _end_lease(self._store, self.driver)
        self._file.release()
        Path(self._file.lock_file).unlink(missing_ok=True)


async def alive(home: Path, store: Store, driver: str) -> bool:
    file = home / "drivers" / driver
    if file.exists():
        try:
            with _file_lock(home, driver):
                pass
        except Timeout:
            return True
    elif store.shared and await _renews(store, driver):
        return True
    if store.shared:
        await _end_lease(store, driver)
    file.unlink(missing_ok=True)
    return False


async def _renews(store: Store, driver: str) -> bool:
    if not (seen := await store.leases.holders(_lease(driver))):
        return False
    if time.time() < decode(seen[""]) + SILENCE:
        return True
    # The store may just be back from an outage, in which nobody could renew.
    await asyncio.sleep(SECOND_LOOK)
    return await store.leases.holders(_lease(driver)) not in (seen, {})


async def _end_lease(store: Store, driver: str) -> None:
    await store.leases.hold(_lease(driver), "", 0, lambda _: None)


def _lease(driver: str) -> str:
    return f"driver/{driver}"


def _file_lock(home: Path, driver: str) -> FileLock:
    home.mkdir(mode=0o700, parents=True, exist_ok=True)
    (home / "drivers").mkdir(mode=0o700, exist_ok=True)
    return FileLock(home / "drivers" / driver, mode=0o600, blocking=False, thread_local=False)

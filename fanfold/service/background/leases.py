"""Holding something that others would otherwise take, for as long as work on it lasts."""

import asyncio
import secrets
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import asynccontextmanager, suppress

from fanfold.errors import FanfoldError, StoreError
from fanfold.logs import log
from fanfold.orchestration.stores.protocols import Store

LEASE = 15.0
"""Seconds for which a server that has died keeps the others out."""


@asynccontextmanager
async def renewing(renew: Callable[[], Awaitable[object]], lease: float) -> AsyncIterator[None]:
    """Call `renew` well within every `lease` seconds, until the block ends."""
    ended = asyncio.Event()

    async def keep_renewing() -> None:
        while True:
            try:
                await asyncio.wait_for(ended.wait(), lease / 3)
                return
            except TimeoutError:
                try:
                    await renew()
                except FanfoldError as error:
                    log.warning("lease_not_renewed", error=str(error))

    keeper = asyncio.create_task(keep_renewing())
    try:
        yield
    finally:
        # It is not canceled, because a renewal under way may replace the holder's receipt.
        ended.set()
        await keeper


@asynccontextmanager
async def alone_among_servers(store: Store, name: str) -> AsyncIterator[None]:
    """Wait until no other server is in a block of this name, and keep them out until it ends."""
    if not store.shared:
        yield
        return
    leases, holder = store.leases, secrets.token_hex(8)

    def if_free(others: Mapping[str, bytes]) -> bytes | None:
        return None if others else b""

    try:
        while not await leases.hold(name, holder, LEASE, if_free):
            while await leases.holders(name):
                await asyncio.sleep(store.poll)
        async with renewing(lambda: leases.hold(name, holder, LEASE, if_free), LEASE):
            yield
    finally:
        with suppress(StoreError):  # The lease then runs out by itself.
            await leases.hold(name, holder, 0, lambda _: None)

"""Holding something that others would otherwise take, for as long as work on it lasts."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager

from fanfold.errors import FanfoldError
from fanfold.logs import log


@asynccontextmanager
async def renewing(renew: Callable[[], Awaitable[object]], lease: float) -> AsyncIterator[None]:
    """Call `renew` well within every `lease` seconds, until the block ends."""
    ended = asyncio.Event()

    async def keep() -> None:
        while True:
            try:
                await asyncio.wait_for(ended.wait(), lease / 3)
                return
            except TimeoutError:
                try:
                    await renew()
                except FanfoldError as error:
                    log.warning("lease_not_renewed", error=str(error))

    keeper = asyncio.create_task(keep())
    try:
        yield
    finally:
        # It is not canceled, because a renewal under way may replace the holder's receipt.
        ended.set()
        await keeper

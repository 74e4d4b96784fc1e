"""The flex tier costs half, may be slow, and may have no room. None of that is an item's fault."""

import asyncio
from dataclasses import replace
from time import monotonic

from tenacity import AsyncRetrying, retry_if_exception_type, wait_exponential_jitter

from fanfold import limits
from fanfold.logs import log
from fanfold.specialists.models.outages import unavailable
from fanfold.specialists.models.prices import Prices
from fanfold.specialists.models.provider_errors import NoCapacity
from fanfold.specialists.models.request import Reply, Request, Send
from fanfold.specialists.turn import Turn

FIRST_PAUSE, LONGEST_PAUSE = 0.5, 10


class Flex:
    def __init__(self, prices: Prices) -> None:
        self._prices = prices
        self._full_since: float | None = None
        """Since when every request on the tier has been turned away."""
        self._turned_away = 0.0

    async def __call__(self, send: Send, request: Request, turn: Turn) -> Reply:
        if request.tier == "flex":
            # The author asked for this tier, so no other price is paid.
            if reply := await self._wait_for_room(send, request, turn, limits.FLEX_SECONDS):
                return reply
            raise unavailable()
        is_wanted = turn.supervisor and turn.supervisor.wants_economy
        if is_wanted and not (request.tier or request.is_probe) and self._prices.economy == "flex":
            flex = replace(request, economy="flex")
            if reply := await self._wait_for_room(send, flex, turn, limits.FLEX_FULL_SECONDS):
                return reply
            log.warning("flex_full", model=self._prices.model.name)
        return await send(request, turn)

    async def _wait_for_room(
        self, send: Send, request: Request, turn: Turn, patience: float
    ) -> Reply | None:
        began = monotonic()

        def has_waited_enough(_: object) -> bool:
            now = monotonic()
            if not self._full_since or now - self._turned_away > limits.FLEX_FULL_SECONDS:
                self._full_since = now
            self._turned_away = now
            return now - self._full_since >= patience or now - began >= limits.FLEX_SECONDS

        async def once() -> Reply:
            return await send(request, turn)

        async def sleep(seconds: float) -> None:
            with turn.waiting("flex"):
                await asyncio.sleep(seconds)

        retrying = AsyncRetrying(
            retry=retry_if_exception_type(NoCapacity),
            wait=wait_exponential_jitter(FIRST_PAUSE, LONGEST_PAUSE, jitter=FIRST_PAUSE),
            stop=has_waited_enough,
            sleep=sleep,
            retry_error_callback=lambda _: None,
        )
        reply: Reply | None = await retrying(once)
        if reply:
            self._full_since = None
        return reply

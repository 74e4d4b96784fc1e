"""Gives a request that is unanswered when its turn's time runs out one more try."""

import asyncio

from fanfold import limits
from fanfold.specialists.models.exchange import log_entry
from fanfold.specialists.models.limiter import Limiter
from fanfold.specialists.models.provider_errors import NoCapacity
from fanfold.specialists.models.request import Reply, Request, Send
from fanfold.specialists.models.wrappers.retries import SendAgain
from fanfold.specialists.turn import Turn


class StallWatch:
    def __init__(self, limiter: Limiter) -> None:
        self._limiter = limiter

    async def __call__(self, send: Send, request: Request, turn: Turn) -> Reply:
        if request.tier == "flex":
            return await _patiently(send, request, turn)
        clock, limiter = turn.clock, self._limiter
        left, ahead = clock.left, limiter.in_flight - 1
        seen = before = limiter.answers

        def on_step() -> None:
            nonlocal seen
            if seen < min(limiter.answers, before + ahead):
                # The server may have kept this request in a queue behind our own earlier ones.
                clock.left, seen = left, limiter.answers
            elif clock.left <= 0 and turn.may_resend:
                clock.left, turn.may_resend = left, False
                stall.reschedule(0)

        try:
            async with asyncio.timeout(None) as stall:
                clock.on_step = on_step
                return await send(request, turn)
        except TimeoutError:
            log_entry.get()["error"] = (
                "no reply within the agent's timeout, so it is sent once more"
            )
            if limiter.answers == before:
                limiter.stalled(ahead)
            raise SendAgain from None
        finally:
            clock.on_step = None


async def _patiently(send: Send, request: Request, turn: Turn) -> Reply:
    """The flex tier keeps a request until it has room, so that time is not the agent's."""
    try:
        with turn.clock.stopped():
            async with asyncio.timeout(limits.FLEX_SECONDS):
                return await send(request, turn)
    except TimeoutError:
        log_entry.get()["error"] = "no reply on the flex tier"
        raise NoCapacity from None

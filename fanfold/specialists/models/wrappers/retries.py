"""Tries a request until it is answered, or until another try would be of no use."""

import asyncio
from collections.abc import Callable
from dataclasses import replace
from time import monotonic

from agent_framework import Message
from tenacity import AsyncRetrying, RetryCallState, retry_if_exception_type

from fanfold import limits
from fanfold.errors import Failure
from fanfold.specialists.catalog import Configuration
from fanfold.specialists.models.limiter import throttled
from fanfold.specialists.models.outages import PROBE_PROMPT, Outages, pause_after, unavailable
from fanfold.specialists.models.provider_errors import (
    Misconfigured,
    Overloaded,
    Retryable,
    Throttled,
    Unreachable,
)
from fanfold.specialists.models.request import Reply, Request, Send
from fanfold.specialists.turn import Turn

_PROBE = Request(
    [Message("user", [PROBE_PROMPT])], Configuration(max_output_tokens=16), is_probe=True
)


class SendAgain(Exception):
    """The try was spoiled on our side. It does not count, and the next one follows at once."""


_MAY_PASS = retry_if_exception_type((Retryable, SendAgain))


class Retries:
    def __init__(self, model: str, has_reached: Callable[[], bool]) -> None:
        """`has_reached` says whether anything has ever answered at the model's URL."""
        self._outages = Outages(model)
        self._has_reached = has_reached

    async def __call__(self, send: Send, request: Request, turn: Turn) -> Reply:
        tries = _Tries(self._outages, self._has_reached, send, request, turn)
        retrying = AsyncRetrying(
            retry=_MAY_PASS, after=tries.count, wait=tries.pause, sleep=tries.sleep
        )
        reply: Reply = await retrying(tries.send)
        self._outages.answered()
        return reply


class _Tries:
    """The tries of one request."""

    def __init__(
        self,
        outages: Outages,
        has_reached: Callable[[], bool],
        send: Send,
        request: Request,
        turn: Turn,
    ) -> None:
        self._outages = outages
        self._has_reached = has_reached
        self._send = send
        self._request = request
        self._turn = turn
        self._error: BaseException | None = None
        self._failed = 0
        """The failures since `_counted_from`. Earlier ones were an outage's, and do not count."""
        self._first_failure = self._counted_from = 0.0

    async def send(self) -> Reply:
        if self._turn.in_run and self._outages.ongoing:
            with self._turn.waiting("provider"):
                await self._outages.wait(self._probe)
        return await self._send(self._request, self._turn)

    def count(self, state: RetryCallState) -> None:
        """Raise if this failure was the request's last."""
        error = self._error = state.outcome.exception() if state.outcome else None
        if isinstance(error, Throttled):
            if state.attempt_number >= limits.THROTTLED_TRIES:
                raise throttled()
        elif isinstance(error, Retryable):
            if not self._first_failure:
                self._first_failure = self._counted_from = monotonic()
            self._failed += 1
            if error.retry_after > limits.RETRY_AFTER_SECONDS:
                raise unavailable() if self._outlasts_outages else error
            if self._failed >= limits.OUTAGE_TRIES:
                message = "The provider cannot be reached. Check its URL, and that it is running."
                raise Misconfigured(message) if self._is_wrong_url else error

    def pause(self, _: RetryCallState) -> float:
        if not isinstance(error := self._error, Retryable):
            return 0
        # After a 429, the limiter has already begun a pause, for everyone.
        own = 0 if isinstance(error, Throttled) else pause_after(self._failed)
        return max(error.retry_after, own)

    async def sleep(self, seconds: float) -> None:
        if isinstance(self._error, Throttled):
            async with self._turn.throttled():
                await asyncio.sleep(seconds)
        elif isinstance(self._error, Retryable):
            overloaded = isinstance(self._error, Overloaded)
            with self._turn.waiting("provider"), self._outages.backing_off(overloaded=overloaded):
                await asyncio.sleep(seconds)
                if self._outlasts_outages and self._failed == limits.OUTAGE_TRIES - 1:
                    await self._rule_out_outage()

    @property
    def _is_wrong_url(self) -> bool:
        return isinstance(self._error, Unreachable) and not self._has_reached()

    @property
    def _outlasts_outages(self) -> bool:
        return self._turn.in_run and not self._is_wrong_url

    async def _rule_out_outage(self) -> None:
        if self._counted_from - self._first_failure > limits.OUTAGE_SECONDS:
            raise unavailable()
        await self._outages.wait(self._probe)
        if self._outages.seen_down > self._counted_from:
            self._failed, self._counted_from = 0, monotonic()

    async def _probe(self) -> bool:
        try:
            async with asyncio.timeout(limits.PROBE_SECONDS):
                await self._send(replace(_PROBE, without=self._request.without), self._turn)
        except (Retryable, TimeoutError):
            return False
        except (Failure, SendAgain):
            pass  # Any other refusal shows that the provider is up.
        return True

"""One model's share of a provider, learned from its refusals.

The limit starts high. At the first 429 it drops to what was still in flight, which is what the
provider is known to take, and climbs again: slowly at first, faster while all goes well.
A 429 also starts a pause for everyone. During it a request may only take the place of one that
succeeded, so a provider that caps concurrency stays busy; if such a request is refused too, the
provider caps a rate, and nothing more is sent until the pause ends.
"""

import asyncio
import math
from collections import deque
from dataclasses import dataclass
from time import monotonic

from fanfold import limits
from fanfold.codes import Code
from fanfold.errors import Failure
from fanfold.specialists.catalog import Model

SHORTEST_PAUSE = 0.1
LONGEST_PAUSE = 15.0
"""The longest pause that we choose ourselves. A provider's Retry-After may be longer."""
CONCURRENCY, REQUESTS, TOKENS = "max_concurrency", "requests_per_minute", "tokens_per_minute"
KEEPS_REFUSING = "The provider keeps refusing requests for their rate. Try again later."


@dataclass(slots=True)
class Permit:
    """Permission to send one request. It is handed back through `release`."""

    tokens: int
    issued: float = 0.0
    in_pause: bool = False


def limits_of(model: Model) -> dict[str, float]:
    """The limits that the model's entry under `models:` sets."""
    configured = {name: getattr(model, name) for name in (CONCURRENCY, REQUESTS, TOKENS)}
    return {name: limit for name, limit in configured.items() if limit}


class Limiter:
    def __init__(self, model: Model) -> None:
        self.answers = 0
        """How many requests have ever succeeded."""
        self._limits = limits_of(model)
        self._shares = self._limits
        """How much of each limit this process may use."""
        self._requesters: dict[str, deque[tuple[Permit, asyncio.Future[None]]]] = {}
        self._timer: asyncio.TimerHandle | None = None
        self.in_flight = 0
        self._last_issued = -math.inf
        self._last_rate = 0.0
        """The share of `requests_per_minute` under which the last request was sent."""
        self._last_minute: deque[Permit] = deque()
        self._minute_tokens = 0

        self._floor = math.inf
        self._successes = 0
        """Successes since the last pause ended. Those during a pause test no higher limit."""
        self._paused_until = 0.0
        self._offered = 0
        """How many requests were in flight when the pause began."""
        self._vacancies: float = 0
        self._pauses = 0
        """How many pauses there have been since the last success."""
        self._refusing_since = 0.0

    @property
    def limit(self) -> float:
        learned = self._floor + (self._successes / (2 * self._floor + 8)) ** 2
        return min(learned, self._shares.get(CONCURRENCY, limits.OPEN_REQUESTS))

    @property
    def is_full(self) -> bool:
        """Whether as many requests are in flight as may ever be, whatever the provider allows."""
        return self.in_flight + 1 > self._shares.get(CONCURRENCY, limits.OPEN_REQUESTS)

    def try_acquire(self, permit: Permit) -> bool:
        now = monotonic()
        if self._requesters or self._delay(permit, now) > 0:
            return False
        self._issue(permit, now)
        return True

    async def acquire(self, permit: Permit, requester: str) -> None:
        admitted = asyncio.get_running_loop().create_future()
        self._requesters.setdefault(requester, deque()).append((permit, admitted))
        self._admit()
        try:
            await admitted
        except asyncio.CancelledError:
            if permit.issued:
                self.release()
            else:
                self._admit()
            raise

    def release(self) -> None:
        self.in_flight -= 1
        if self._requesters:
            self._admit()

    def succeeded(self, permit: Permit, tokens: int) -> None:
        self.answers += 1
        self._successes += monotonic() >= self._paused_until
        self._vacancies += 1
        self._pauses = 0
        self._correct(permit, tokens)

    def refused(self, permit: Permit, retry_after: float) -> None:
        """Learn from a 429. Raises once waiting is no longer reasonable."""
        now = monotonic()
        self._correct(permit, 0)
        if not self._pauses or now > self._paused_until + LONGEST_PAUSE:
            self._refusing_since, self._pauses = now, 0
        refusing = now - self._refusing_since
        if refusing > limits.THROTTLED_SECONDS or retry_after > limits.RETRY_AFTER_SECONDS:
            self._fail_waiting(KEEPS_REFUSING)
            raise throttled()
        if now >= self._paused_until:
            self._offered, self._vacancies = self.in_flight, 0
            self._pauses += 1
            pause = SHORTEST_PAUSE * 2 ** min(self._pauses - 1, 10)
            self._paused_until = now + min(pause, LONGEST_PAUSE)
        elif permit.in_pause:
            self._vacancies = -math.inf
        self._paused_until = max(self._paused_until, now + retry_after)
        # A refusal with nothing else in flight shows no capacity, so the limit is halved.
        self._floor = self.in_flight - 1 or max(1, self._offered // 2)
        self._successes = 0

    def stalled(self, ahead: int) -> None:
        """A server that answered none of many requests may have shared its time among them."""
        if ahead >= 8:
            self._floor, self._successes = ahead // 4, 0

    async def close(self) -> None:
        """It holds nothing outside this process."""

    def _fail_waiting(self, message: str) -> None:
        for waiting in self._requesters.values():
            for _, admitted in waiting:
                if not admitted.done():
                    admitted.set_exception(throttled(message))
        self._requesters.clear()

    def _delay(self, permit: Permit, now: float) -> float:
        """Seconds until the permit could be issued; infinite if time alone will not do."""
        if self.in_flight + 1 > self.limit or not all(self._shares.values()):
            return math.inf
        ready = now
        if rate := self._shares.get(REQUESTS):
            ready = self._last_issued + 60 / rate
        if self._vacancies < 1:
            ready = max(ready, self._paused_until)
        if rate := self._shares.get(TOKENS):
            # A request that is larger than the whole limit gets a minute to itself.
            if (needed := min(permit.tokens, self._limits[TOKENS])) > rate:
                return math.inf
            if self._tokens_in_minute(now) + needed > rate:
                ready = max(ready, self._last_minute[0].issued + 60)
        return ready - now

    def _tokens_in_minute(self, now: float) -> int:
        while self._last_minute and self._last_minute[0].issued <= now - 60:
            self._minute_tokens -= self._last_minute.popleft().tokens
        return self._minute_tokens

    def _issue(self, permit: Permit, now: float) -> None:
        permit.issued, permit.in_pause = now, now < self._paused_until
        self.in_flight += 1
        self._vacancies -= permit.in_pause
        self._last_issued, self._last_rate = now, self._shares.get(REQUESTS, 0)
        if TOKENS in self._limits:
            self._last_minute.append(permit)
            self._minute_tokens += permit.tokens

    def _correct(self, permit: Permit, tokens: int) -> None:
        if self._last_minute and self._last_minute[0].issued <= permit.issued:
            self._minute_tokens += tokens - permit.tokens
            permit.tokens = tokens

    def _admit(self) -> None:
        """Serve the requesters in rotation, for as long as there is room."""
        if self._timer:
            self._timer.cancel()
        while self._requesters:
            requester, waiting = next(iter(self._requesters.items()))
            permit, admitted = waiting[0]
            if not admitted.cancelled():
                now = monotonic()
                if (delay := self._delay(permit, now)) > 0:
                    if delay < math.inf:
                        self._timer = admitted.get_loop().call_later(delay, self._admit)
                    return
                self._issue(permit, now)
                admitted.set_result(None)
            waiting.popleft()
            del self._requesters[requester]
            if waiting:
                self._requesters[requester] = waiting


def throttled(message: str = KEEPS_REFUSING) -> Failure:
    return Failure(Code.THROTTLED, message)

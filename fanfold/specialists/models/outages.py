"""Telling a provider's outage from a request that breaks it, and waiting for an outage to end.

Both look alike: the request fails again and again. So before its last try, a tiny request of our
own probes the provider. While the probe fails too, every request waits and loses no tries.
"""

import asyncio
import random
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from itertools import count
from time import monotonic

from fanfold import limits
from fanfold.codes import Code
from fanfold.errors import Failure
from fanfold.logs import log
from fanfold.specialists.models.provider_errors import Overloaded, Retryable

PROBE_PROMPT = "This is a health check. Reply with OK."
FIRST_PAUSE = 0.4
LONGEST_PAUSE = 5.0
CROWD = 8
"""This many requests waiting after a 503 are an outage, even if a tiny request gets through."""

Probe = Callable[[], Awaitable[bool]]
"""Whether the provider answers."""


@dataclass(slots=True)
class Tries:
    """The failed tries of one request."""

    failed: int = 0
    """The failures since `counted_from`. Earlier ones were an outage's fault, and do not count."""
    counted_from: float = field(default_factory=monotonic)
    first: float = field(default_factory=monotonic)


class Outages:
    def __init__(self, model: str) -> None:
        self._model = model
        self._probing = asyncio.Lock()
        self._waiting = 0
        self._seen_up = self._seen_down = self._given_up = 0.0

    @property
    def ongoing(self) -> bool:
        return self._seen_down > self._seen_up and self._probing.locked()

    def answered(self) -> None:
        self._seen_up = monotonic()

    async def back_off(self, tries: Tries, error: Retryable, probe: Probe | None) -> None:
        """Wait until the request may be tried again, or raise. Without a probe, tries run out."""
        tries.failed += 1
        if error.retry_after > limits.RETRY_AFTER_SECONDS:
            raise _unavailable() if probe else error
        if tries.failed >= limits.OUTAGE_TRIES:
            raise error
        self._waiting += 1
        try:
            if isinstance(error, Overloaded) and self._waiting >= CROWD:
                self._seen_down = monotonic()
            await asyncio.sleep(max(error.retry_after, _pause(tries.failed)))
            if not probe or tries.failed < limits.OUTAGE_TRIES - 1:
                return
            if tries.counted_from - tries.first > limits.OUTAGE_SECONDS:
                raise _unavailable()
            await self.wait(probe)
            if self._seen_down > tries.counted_from:
                tries.failed, tries.counted_from = 0, monotonic()
        finally:
            self._waiting -= 1

    async def wait(self, probe: Probe) -> None:
        """Return once the provider answers. One caller probes, and the others share its result."""
        arrived = monotonic()
        async with self._probing:
            for probes in count(1):
                if self._seen_up > arrived:
                    return
                if self._given_up > arrived:
                    raise _unavailable()
                if await probe():
                    self.answered()
                    return
                self._seen_down = monotonic()
                if probes == 1:
                    log.warning("provider_outage", model=self._model)
                if self._seen_down - arrived > limits.OUTAGE_SECONDS:
                    self._given_up = self._seen_down
                else:
                    await asyncio.sleep(_pause(probes))


def _pause(failures: int) -> float:
    doubled: float = FIRST_PAUSE * 2 ** min(failures - 1, 10)
    return min(doubled, LONGEST_PAUSE) + random.uniform(0, FIRST_PAUSE * 0.75)


def _unavailable() -> Failure:
    return Failure(Code.PROVIDER_DOWN, "The provider is down. Resume when it is back.")

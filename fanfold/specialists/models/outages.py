"""Telling a provider's outage from a request that breaks it, and waiting for an outage to end.

Both look alike: the request fails again and again. So before its last try, a tiny request of our
own probes the provider. While the probe fails too, every request waits and loses no tries.
"""

import asyncio
import random
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from itertools import count
from time import monotonic

from fanfold import limits
from fanfold.codes import Code
from fanfold.errors import Failure
from fanfold.logs import log

PROBE_PROMPT = "This is a health check. Reply with OK."
FIRST_PAUSE = 0.4
LONGEST_PAUSE = 5.0
CROWD = 8
"""This many requests waiting after a 503 are an outage, even if a tiny request gets through."""

Probe = Callable[[], Awaitable[bool]]
"""Whether the provider answers."""


class Outages:
    def __init__(self, model: str) -> None:
        self._model = model
        self._probing = asyncio.Lock()
        self._waiting = 0
        self._seen_up = self.seen_down = self._given_up = 0.0

    @property
    def ongoing(self) -> bool:
        return self.seen_down > self._seen_up and self._probing.locked()

    def answered(self) -> None:
        self._seen_up = monotonic()

    @contextmanager
    def backing_off(self, *, overloaded: bool) -> Iterator[None]:
        """Wrap a request's wait for its next try in this."""
        self._waiting += 1
        if overloaded and self._waiting >= CROWD:
            self.seen_down = monotonic()
        try:
            yield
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
                    raise unavailable()
                if await probe():
                    self.answered()
                    return
                self.seen_down = monotonic()
                if probes == 1:
                    log.warning("provider_outage", model=self._model)
                if self.seen_down - arrived > limits.OUTAGE_SECONDS:
                    self._given_up = self.seen_down
                else:
                    await asyncio.sleep(pause_after(probes))


def pause_after(failures: int) -> float:
    doubled: float = FIRST_PAUSE * 2 ** min(failures - 1, 10)
    return min(doubled, LONGEST_PAUSE) + random.uniform(0, FIRST_PAUSE * 0.75)


def unavailable() -> Failure:
    return Failure(Code.PROVIDER_DOWN, "The provider is down. Resume when it is back.")

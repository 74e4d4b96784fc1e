"""The limits under `models:`, held by all the processes that use one store.

A process sends only within its share of each limit, so no request waits for the store. Now and then
it renews a lease that says what it holds, and works out its next share from the others' leases.
It takes only what nobody holds, and lets go only of what it has stopped using.
"""

import asyncio
import math
import secrets
import time
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from contextvars import Context
from time import monotonic
from typing import Protocol

from msgspec import Struct
from msgspec.json import Decoder

from fanfold.concurrency import cancel
from fanfold.errors import FanfoldError
from fanfold.logs import log
from fanfold.specialists.catalog import Model
from fanfold.specialists.models.limiter import REQUESTS, TOKENS, Limiter, Permit
from fanfold.values import encode

RENEW_EVERY = 0.5
LEASE = 6.0
"""Seconds for which a process that has died keeps its share."""
IDLE = 2.0
"""Seconds without a request, after which a process keeps only what it is using."""
TURN = 5.0
"""Seconds for which a process keeps a limit that is too small to divide."""


class Leases(Protocol):
    """What this needs of a store's leases."""

    def hold(
        self,
        name: str,
        holder: str,
        seconds: float,
        decide: Callable[[Mapping[str, bytes]], bytes | None],
    ) -> Awaitable[bool]: ...


class Terms(Struct, frozen=True):
    """One process's lease on one limit."""

    held: float
    least: float
    """The smallest share with which it could send its next request."""
    busy_until: float
    served: float
    """The period of `TURN` seconds in which it last sent a request."""


_terms = Decoder(Terms).decode


def share_of(limit: float, holder: str, leases: Mapping[str, Terms], now: float) -> float:
    """The busy get equal parts. If those would be too small, the longest unserved go first."""
    busy = [name for name, terms in leases.items() if terms.busy_until > now]
    left = limit - sum(terms.held for name, terms in leases.items() if name not in busy)
    free = limit - sum(terms.held for name, terms in leases.items() if name != holder)
    for place, name in enumerate(sorted(busy, key=lambda name: (leases[name].served, name))):
        part = min(left, max(math.ceil(left / (len(busy) - place)), leases[name].least))
        if name == holder:
            return max(0, min(part, free))
        left -= part
    return 0


class SharedLimiter(Limiter):
    def __init__(self, model: Model, leases: Callable[[], Leases]) -> None:
        super().__init__(model)
        self._shares = dict.fromkeys(self._limits, 0)
        self._alias = model.alias
        self._leases = leases
        self._name = secrets.token_hex(8)
        self._keeper: asyncio.Task[None] | None = None
        self._woken = asyncio.Event()
        self._lapse: asyncio.TimerHandle | None = None

    async def acquire(self, permit: Permit, requester: str) -> None:
        if not self._keeper:
            # It works for many nodes, so it must not log under the one that started it.
            self._keeper = asyncio.create_task(self._keep_shares(), context=Context())
        elif not self._busy:
            self._woken.set()
        await super().acquire(permit, requester)

    async def close(self) -> None:
        if self._keeper:
            await cancel([self._keeper])
            self._give_up_shares()
            with suppress(FanfoldError):  # The leases then run out by themselves.
                await asyncio.gather(*(self._renew(limit, 0) for limit in self._limits))

    @property
    def _busy(self) -> bool:
        return bool(self._requesters) or monotonic() < self._last_issued + IDLE

    async def _keep_shares(self) -> None:
        holding = True
        while holding or self._busy:
            before = self._shares
            self._woken.clear()
            try:
                holding = await self._renew_all()
            except Exception as error:
                log.warning("lease_not_renewed", error=str(error))
                self._fail_waiting("The store, through which limits are shared, cannot be used.")
                holding = False
            # Others learn of a lowered share only from the next renewal, so that follows at once.
            if all(self._shares[limit] >= before[limit] for limit in before):
                with suppress(TimeoutError):
                    async with asyncio.timeout(RENEW_EVERY):
                        await self._woken.wait()
        self._give_up_shares()
        self._keeper = None

    async def _renew_all(self) -> bool:
        """Whether this process still holds anything."""
        loop = asyncio.get_running_loop()
        lapses = loop.time() + LEASE
        shares = await asyncio.gather(*(self._renew(limit, LEASE) for limit in self._limits))
        self._give_up_shares()
        self._shares = {name: share or 0 for name, share in zip(self._limits, shares, strict=True)}
        self._lapse = loop.call_at(lapses, self._give_up_shares)
        self._admit()
        return any(share is not None for share in shares)

    def _give_up_shares(self) -> None:
        self._shares = dict.fromkeys(self._limits, 0)
        if self._lapse:
            self._lapse.cancel()

    async def _renew(self, limit: str, seconds: float) -> float | None:
        """The share for the next `seconds`, or None if this process now holds nothing."""
        used, lasts = self._use_of(limit)
        # Requests go on under the present share while the store is being asked.
        kept, now, share = max(used, self._shares[limit]), time.time(), 0.0
        busy_until = now + seconds if seconds and self._busy else 0
        least, served = self._least(limit), max(0, now - monotonic() + self._last_issued) // TURN

        def decide(others: Mapping[str, bytes]) -> bytes | None:
            nonlocal share
            leases = {name: _terms(terms) for name, terms in others.items()}
            leases[self._name] = Terms(kept, least, busy_until, served)
            share = share_of(self._limits[limit], self._name, leases, now)
            terms = Terms(max(kept, share), least, busy_until, served)
            return encode(terms) if terms.held or busy_until else None

        name = f"model/{self._alias}/{limit}"
        held = await self._leases().hold(name, self._name, seconds + lasts, decide)
        return share if held else None

    def _use_of(self, limit: str) -> tuple[float, float]:
        """How much of a limit is in use, and for how many seconds that may outlast the process."""
        if limit == TOKENS:
            return self._tokens_in_minute(monotonic()), 60
        if limit == REQUESTS:
            pause = self._last_rate and self._last_issued + 60 / self._last_rate - monotonic()
            return (self._last_rate, pause) if pause > 0 else (0, 0)
        return self.in_flight, 0

    def _least(self, limit: str) -> float:
        if limit == TOKENS and self._requesters:
            permit, _ = next(iter(self._requesters.values()))[0]
            return permit.tokens
        return 1

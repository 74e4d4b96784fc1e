"""One of a run's budgets, shared between workers through a ledger in the run's record.

A worker takes a large share at a time, so that a run far from its budget writes almost nothing.
"""

import asyncio
import secrets
import time
from contextlib import suppress
from contextvars import Context

from msgspec.structs import replace

from fanfold.errors import Failure
from fanfold.orchestration import lifecycle
from fanfold.orchestration.activities.budget import Account, Budget
from fanfold.orchestration.records import Ledger, Run
from fanfold.orchestration.stores.protocols import Store
from fanfold.usage import Usage

SHARES = 4
"""A worker takes one part in this many of what is free."""
IDLE = 1.0
"""Seconds without a request, after which a worker gives back what it has not spent."""
LEDGER_TIMEOUT = 120.0
"""Seconds to wait for an unchanged ledger. A worker that has died gives nothing back."""


class SharedAccount(Account):
    def __init__(self, store: Store, run: Run, budget: Budget) -> None:
        super().__init__(budget, Usage())
        self.share = 0
        self._store = store
        self._run = run
        self._name = secrets.token_hex(4)
        self._ledger: Ledger | None = None
        self._changed = time.monotonic()
        self._giving_back: asyncio.Task[None] | None = None
        self._idle_at = 0.0

    @property
    def unclaimed(self) -> int:
        return self._most(self._ledger or Ledger(0, 0)) - self.used

    def _most(self, ledger: Ledger) -> int:
        others = sum(share for name, share in ledger.shares.items() if name != self._name)
        return max(0, self.budget.limit - ledger.spent_before - others)

    async def ask_for(self, amount: int) -> bool:
        name = self.budget.name
        if not self._ledger:
            self.spent_before = await lifecycle.spent(self._store, self._run)
        # The first worker to write sets the starting figure, and nobody spends before that.
        first = self._ledger or Ledger(self._run.epoch, self.budget.units(self.spent_before))

        def change(run: Run) -> Run | None:
            if not run.is_active_in(first.epoch):
                return None
            stored = run.ledgers.get(name)
            ledger = stored if stored and stored.epoch == first.epoch else first
            changed = self._with_share(ledger, amount)
            return None if changed == stored else run.but(ledgers=run.ledgers | {name: changed})

        run = await self._store.runs.update(self._run.id, change)
        ledger = run.ledgers[name] if run.is_active_in(first.epoch) else Ledger(0, 0)
        if ledger != self._ledger:
            self._ledger, self._changed = ledger, time.monotonic()
        self.share = ledger.shares.get(self._name, 0)
        return (
            bool(ledger.busy - {self._name}) and time.monotonic() < self._changed + LEDGER_TIMEOUT
        )

    def _with_share(self, ledger: Ledger, amount: int) -> Ledger:
        most = self._most(ledger)
        free = most - self.used
        taken = max(amount, free // SHARES) if 0 < amount <= free else 0
        busy = ledger.busy | {self._name} if taken or self.holders else ledger.busy - {self._name}
        # A server that ignores a reply's cap may have taken more than there was.
        share = min(self.used + taken, most)
        return replace(ledger, shares=ledger.shares | {self._name: share}, busy=busy)

    def shortfall(self, needed: int) -> Failure:
        if self._ledger and self._ledger.busy - {self._name}:
            message = "a worker that seems to have died holds the rest of the run's budget"
            return Failure(self.budget.code, f"{message}; a resume frees it")
        return super().shortfall(needed)

    def release(self, amount: int) -> None:
        super().release(amount)
        self._idle_at = time.monotonic() + IDLE
        if not self._giving_back:
            self._giving_back = asyncio.create_task(self._give_back(), context=Context())

    async def _give_back(self) -> None:
        while (left := self._idle_at - time.monotonic()) > 0:
            await asyncio.sleep(left)
        self._giving_back = None
        # The run may be gone by now, or the store closed. Others then wait for the timeout.
        with suppress(Exception):
            async with self.counting:
                await self.ask_for(0)

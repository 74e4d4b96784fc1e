"""A run's budgets, in tokens and in money. Each has an account, which counts in whole units.

A turn sets aside the most that each request may take, and waits if there is not that much. The
reply is then capped at what was set aside, so no mix of short and long replies passes the budget.

A turn that is suspended halfway has no result to show for its cost. So a new turn sets aside what a
whole turn of its task is likely to take, and turns that have begun go before those that have not.
"""

import asyncio
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable
from contextlib import nullcontext, suppress
from dataclasses import dataclass, field
from math import ceil, floor
from time import monotonic
from typing import ClassVar

from fanfold import limits
from fanfold.codes import Code
from fanfold.errors import Failure
from fanfold.orchestration.records import Allowance
from fanfold.specialists.turn import Quote
from fanfold.usage import Usage
from fanfold.waits import Cause, Wait, holding
from fanfold.wording import dollars

FIRST_GUESS = 32_000
"""Tokens set aside for a task's turn, until one has been seen."""
GUESSED_ROUNDS = 4
"""The first guess for a turn is at most this many requests."""
USUAL_CAP = 16_000
"""A tight budget gives a reply this many tokens, and so runs fewer at once rather than cut one."""
SMALLEST_CAP = 16
"""OpenAI refuses a lower one."""
MARGIN = 8
"""No reply gets over one part in this many of what is free, unless it is known to need it."""
RECHECK = 0.5
PER_DOLLAR = 10**9

Demand = Callable[[], tuple[int, int]]
"""The units that a turn wants now, and the fewest that will do if nobody can free any more."""


@dataclass(frozen=True, slots=True)
class Budget(ABC):
    limit: int

    name: ClassVar[str]
    code: ClassVar[Code]
    scale: ClassVar[int] = 1
    """The units in one token or dollar."""

    @abstractmethod
    def units(self, usage: Usage) -> int: ...

    @abstractmethod
    def rates(self, quote: Quote) -> tuple[float, float]:
        """The most units that one token of a request may take, and one of its reply."""

    @abstractmethod
    def show(self, units: int) -> str: ...

    def exhausted(self, needed: int) -> Failure:
        message = (
            f"the run has too little left for a request that may take {self.show(needed)}, "
            f"of its {self.show(self.limit)} (workflows.max_{self.name})"
        )
        failure = Failure(self.code, message)
        failure.needed = needed / self.scale
        return failure


class Tokens(Budget):
    name, code = "tokens", Code.OUT_OF_TOKENS

    def units(self, usage: Usage) -> int:
        return usage.total_tokens

    def rates(self, quote: Quote) -> tuple[float, float]:
        return 1, 1

    def show(self, units: int) -> str:
        return f"{units:,} tokens"


class Money(Budget):
    name, code, scale = "cost", Code.OUT_OF_MONEY, PER_DOLLAR

    def units(self, usage: Usage) -> int:
        return round((usage.cost or 0) * PER_DOLLAR)

    def rates(self, quote: Quote) -> tuple[float, float]:
        read, wrote = quote.prices()
        return read * PER_DOLLAR, wrote * PER_DOLLAR

    def show(self, units: int) -> str:
        return dollars(units / PER_DOLLAR)


def budgets_of(allowance: Allowance) -> list[Budget]:
    """Every turn takes from them in this order, so two turns never wait for each other."""
    money = [Money(round(allowance.cost * PER_DOLLAR))] if allowance.cost else []
    return [Tokens(allowance.tokens), *money]


@dataclass(slots=True)
class _Spender:
    """One task. Each has its own sizes, because a small step says nothing of the map after it."""

    longest_reply: int = 0
    largest_turn: int = 0
    line: asyncio.Lock = field(default_factory=asyncio.Lock)


class Account:
    """What one process may spend of a run's budget, in one epoch."""

    def __init__(self, budget: Budget, spent: Usage) -> None:
        self.budget = budget
        self.spent_before = spent
        """What the run's earlier epochs used."""
        self.share = budget.limit - budget.units(spent)
        self.used = 0
        """The units that are spent or set aside."""
        self.holders = 0
        self.counting = asyncio.Lock()
        self._spenders: dict[str, _Spender] = defaultdict(_Spender)
        self._begun_waiting = 0
        self.short_until = 0.0
        """Until when some turn is known to wait for units."""
        self._released = asyncio.Event()

    @property
    def _free(self) -> int:
        return self.share - self.used

    @property
    def unclaimed(self) -> int:
        """What no process has spent or set aside."""
        return self._free

    def reservation(self, task: str, slots: int) -> "Reservation":
        return Reservation(self, self._spenders[task], slots)

    async def take(self, demand: Demand, *, begun: bool) -> int:
        """Wait until units can be set aside, and return how many."""
        self._begun_waiting += begun
        wait = None
        try:
            while True:
                released = self._released
                if (begun or not self._begun_waiting) and (got := await self._try(demand)):
                    return got
                wait, self.short_until = wait or Wait("budget"), monotonic() + RECHECK
                with suppress(TimeoutError):
                    async with asyncio.timeout(RECHECK):
                        await released.wait()
        finally:
            self._begun_waiting -= begun
            if wait:
                wait.end()

    async def _try(self, demand: Demand) -> int:
        async with self.counting:
            wanted, needed = demand()
            others_may_give = False
            if wanted > self._free:
                others_may_give = await self.ask_for(wanted)
                wanted, needed = demand()  # Asking also shows what the others have spent.
            if wanted > self._free:
                if self.holders or others_may_give:
                    return 0
                await self.ask_for(max(needed, self.unclaimed))
                if needed > self._free:
                    raise self.shortfall(needed)
            taken = min(wanted, self._free)
            self.used += taken
            self.holders += 1
            return taken

    async def open(self) -> None:
        """Learn what the run has left, before `unclaimed` is read or a refund is made."""
        async with self.counting:
            await self.ask_for(0)

    async def spend(self, amount: int) -> None:
        if amount:
            await self.take(lambda: (amount, amount), begun=True)
            self.release(0)

    def refund(self, amount: int) -> None:
        """Take back what any process has spent in advance."""
        self.holders += 1
        self.release(amount)

    def release(self, amount: int) -> None:
        self.used -= amount
        self.holders -= 1
        self._released.set()
        self._released = asyncio.Event()

    async def ask_for(self, amount: int) -> bool:
        """Try to have `amount` units free. Returns whether others may yet give some back.

        A process that runs the whole run alone already has all of it.
        """
        return False

    def shortfall(self, needed: int) -> Failure:
        return self.budget.exhausted(needed)


class Reservation:
    """What one turn has spent, and has set aside."""

    def __init__(self, account: Account, spender: _Spender, slots: int) -> None:
        self.spent = 0
        self._account = account
        self._spender = spender
        self._slots = slots
        self._held: int | None = None
        self._begun = False
        self._cap = 0
        """The cap that it last asked to have covered."""

    def covers(self, quote: Quote) -> bool:
        self._cap = self._wanted_cap(quote)
        return self._held is not None and self._held >= self._price(quote, self._cap)

    async def reserve(self, quote: Quote) -> None:
        """Wait until the request is affordable, or raise Failure. Call `release` first."""
        read, wrote = self._account.budget.rates(quote)
        if not (read or wrote):
            return  # A model that costs nothing may go on when the money has run out.

        def demand() -> tuple[int, int]:
            """It changes during the wait, as the task's other turns show what they take."""
            self._cap = self._wanted_cap(quote)
            request = self._price(quote, self._cap)
            guess = min(ceil(FIRST_GUESS * max(read, wrote)), GUESSED_ROUNDS * request)
            least = max(quote.least, self._likely_reply(), SMALLEST_CAP)
            return (
                max(request, (self._spender.largest_turn or guess) - self.spent),
                self._price(quote, min(least, self._cap)),
            )

        arrived = monotonic()

        def cause() -> Cause:
            """Those ahead in the line may only be reading the run's ledger."""
            return "budget" if self._account.short_until > arrived else "engine"

        async with nullcontext() if self._begun else holding(self._spender.line, cause):
            self._held = await self._account.take(demand, begun=self.spent > 0)
        self._begun = True

    def cap(self, quote: Quote) -> int:
        """The tokens that what is set aside allows the reply."""
        read, wrote = self._account.budget.rates(quote)
        if not wrote:
            return quote.cap or limits.REPLY_TOKENS
        if (held := self._held or 0) >= self._price(quote, self._cap):
            return self._cap
        return floor((held - quote.size * read) / wrote)

    def _wanted_cap(self, quote: Quote) -> int:
        """Without a cap of its own, a reply gets twice the longest so far, or else a fair share."""
        if quote.cap:
            return quote.cap
        _, wrote = self._account.budget.rates(quote)
        share, cap = self._account.unclaimed / max(self._slots, MARGIN), USUAL_CAP
        needed = max(quote.least, 2 * self._spender.longest_reply)
        while cap < limits.REPLY_TOKENS and (cap < needed or 2 * cap * wrote <= share):
            cap *= 2
        return cap

    def _likely_reply(self) -> int:
        """The last of a budget is not spent on a reply that would probably be cut off."""
        before = self._account.spent_before
        return self._spender.longest_reply or before.output_tokens // (before.bought_replies or 1)

    def _price(self, quote: Quote, cap: int) -> int:
        # A token is at least one byte long, so this is an upper bound.
        read, wrote = self._account.budget.rates(quote)
        return ceil(quote.size * read + cap * wrote)

    def settle(self, usage: Usage) -> None:
        if self._held is None:
            return
        held, spent = self._held, self._account.budget.units(usage)
        self._account.used += max(0, spent - held)
        self._held = max(0, held - spent)
        self.spent += spent
        self._spender.longest_reply = max(self._spender.longest_reply, usage.output_tokens)

    def close(self) -> None:
        self._spender.largest_turn = max(self._spender.largest_turn, self.spent)
        self.release()

    def release(self) -> None:
        if self._held is not None:
            self._account.release(self._held)
            self._held = None

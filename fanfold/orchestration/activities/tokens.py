"""A run's token budget. A turn sets tokens aside before each request, and waits if there are none.

A turn that is suspended halfway has bought nothing. So a new turn sets aside what a whole turn of
its task is likely to take, and turns that have begun go before those that have not.
"""

import asyncio
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field

from fanfold.codes import Code
from fanfold.errors import Failure

FIRST_GUESS = 32_000
"""Tokens set aside for a task's turn or uncapped reply, until one has been seen."""
CAPPED_ROUNDS = 4
"""With an output cap, the first guess for a turn is at most this many requests."""
RECHECK = 0.5


def out_of_tokens(limit: int, needed: int = 0) -> Failure:
    state = f"too few left for a request that may take {needed:,} of" if needed else "used"
    message = f"the run has {state} its {limit:,} tokens (workflows.max_tokens)"
    return Failure(Code.OUT_OF_TOKENS, f"{message}; resume it with a higher --max-tokens")


@dataclass(slots=True)
class _Spender:
    """One task. Each has its own sizes, because a small step says nothing of the map after it."""

    largest_request: int = 0
    largest_turn: int = 0
    line: asyncio.Lock = field(default_factory=asyncio.Lock)


class TokenAccount:
    """What one process may spend of a run's budget, in one epoch."""

    def __init__(self, limit: int, share: int) -> None:
        self.limit = limit
        self.share = share
        self.used = 0
        """Tokens that are spent or set aside."""
        self.holders = 0
        self.counting = asyncio.Lock()
        self._spenders: dict[str, _Spender] = defaultdict(_Spender)
        self._begun_waiting = 0
        self._released = asyncio.Event()

    @property
    def _free(self) -> int:
        return self.share - self.used

    def claim(self, task: str) -> "Claim":
        return Claim(self, self._spenders[task])

    async def take(self, want: Callable[[], int], needed: int, *, begun: bool) -> int:
        """Set `want()` tokens aside. If nobody will free any more, `needed` or more must do."""
        self._begun_waiting += begun
        try:
            while True:
                released = self._released
                if (begun or not self._begun_waiting) and (got := await self._try(want(), needed)):
                    return got
                with suppress(TimeoutError):
                    async with asyncio.timeout(RECHECK):
                        await released.wait()
        finally:
            self._begun_waiting -= begun

    async def _try(self, wanted: int, needed: int) -> int:
        async with self.counting:
            others_may_give = wanted > self._free and await self.ask_for(wanted)
            if wanted > self._free:
                if self.holders or others_may_give:
                    return 0
                await self.ask_for(needed or 1)
                if (needed or 1) > self._free:
                    raise self.shortfall(needed)
            taken = min(wanted, self._free)
            self.used += taken
            self.holders += 1
            return taken

    def release(self, amount: int) -> None:
        self.used -= amount
        self.holders -= 1
        self._released.set()
        self._released = asyncio.Event()

    async def ask_for(self, amount: int) -> bool:
        """Try to have `amount` tokens free. Returns whether others may yet give some back.

        A process that runs the whole run alone already has all of it.
        """
        return False

    def shortfall(self, needed: int) -> Failure:
        return out_of_tokens(self.limit, needed)


class Claim:
    """What one turn has spent, and has set aside."""

    def __init__(self, account: TokenAccount, spender: _Spender) -> None:
        self.spent = 0
        self._account = account
        self._spender = spender
        self._held: int | None = None

    async def reserve(self, size: int, cap: int | None) -> None:
        """Wait until a request of `size` bytes is affordable, or raise Failure."""
        if self._held is None:
            async with self._spender.line:
                await self._take(size, cap)
        elif self._held < self._estimate(size, cap):
            self._release()
            await self._take(size, cap)

    async def _take(self, size: int, cap: int | None) -> None:
        def want() -> int:
            """It changes during the wait, as the task's other turns show what they take."""
            request = self._estimate(size, cap)
            guess = min(FIRST_GUESS, CAPPED_ROUNDS * request) if cap else FIRST_GUESS
            return max(request, (self._spender.largest_turn or guess) - self.spent)

        # Without a cap the estimate is a guess, which is no reason to stop. The last requests go
        # one at a time, so the budget is passed by one of them.
        self._held = await self._account.take(want, size + cap if cap else 0, begun=self.spent > 0)

    def _estimate(self, size: int, cap: int | None) -> int:
        # A token is at least one byte long, so with a cap this is an upper bound.
        return size + (cap or 2 * self._spender.largest_request or FIRST_GUESS)

    def settle(self, spent: int) -> None:
        held = self._held or 0
        self._account.used += max(0, spent - held)
        self._held = max(0, held - spent)
        self.spent += spent
        self._spender.largest_request = max(self._spender.largest_request, spent)

    def close(self) -> None:
        self._spender.largest_turn = max(self._spender.largest_turn, self.spent)
        self._release()

    def _release(self) -> None:
        if self._held is not None:
            self._account.release(self._held)
            self._held = None

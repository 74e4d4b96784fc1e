"""A run's token budget. Each request reserves what it may use before it is sent."""

import asyncio
from contextlib import suppress

from fanfold.codes import Code
from fanfold.errors import Failure

FIRST_GUESS = 32_000
"""Tokens set aside for a reply without an output cap, until the run has seen one."""
RECHECK = 0.5


def out_of_tokens(limit: int, needed: int = 0) -> Failure:
    state = f"too few left for a request that may take {needed:,} of" if needed else "used"
    message = f"the run has {state} its {limit:,} tokens (workflows.max_tokens)"
    return Failure(Code.OUT_OF_TOKENS, f"{message}; resume it with a higher --max-tokens")


class TokenAccount:
    """What one process may spend of a run's budget, in one epoch."""

    def __init__(self, limit: int, share: int) -> None:
        self.limit = limit
        self.share = share
        self.used = 0
        """Tokens that are spent, or are reserved for the requests in flight."""
        self.in_flight = 0
        self.line = asyncio.Lock()
        self._largest = 0
        self._settled = asyncio.Event()

    async def reserve(self, size: int, cap: int | None) -> int:
        """Wait until a request of `size` bytes is affordable, and return what is set aside."""
        async with self.line:
            while (amount := self._estimate(size, cap)) > self.share - self.used:
                self._settled.clear()
                others_may_give = await self.ask_for(amount)
                if amount <= self.share - self.used:
                    break
                if self.in_flight or others_may_give:
                    with suppress(TimeoutError):
                        async with asyncio.timeout(RECHECK):
                            await self._settled.wait()
                    continue
                if cap:
                    raise out_of_tokens(self.limit, amount)
                # A guess is no reason to stop. The last requests go one at a time, so the budget
                # is passed by one of them at most.
                await self.ask_for(1)
                if self.share <= self.used:
                    raise out_of_tokens(self.limit)
                break
            self.used += amount
            self.in_flight += 1
            return amount

    def _estimate(self, size: int, cap: int | None) -> int:
        # A token is at least one byte long, so with a cap this is an upper bound.
        if cap:
            return max(size + cap, self._largest)
        return size + (2 * self._largest or FIRST_GUESS)

    def settle(self, reserved: int, spent: int) -> None:
        self.used += spent - reserved
        self.in_flight -= 1
        self._largest = max(self._largest, spent)
        self._settled.set()

    async def ask_for(self, amount: int) -> bool:
        """Try to have `amount` tokens free. Returns whether others may yet give some back.

        A process that runs the whole run alone already has all of it.
        """
        return False

"""What one batch may spend. The most that its lines could take counts as spent until it is back."""

from collections.abc import Sequence
from contextlib import suppress
from math import inf

from fanfold.errors import Failure
from fanfold.orchestration.activities.budget import MARGIN, USUAL_CAP, Account
from fanfold.specialists.turn import Quote
from fanfold.usage import Usage

LEAST_CAP = 2_000
"""A tight budget gives each reply this many tokens, and sends fewer lines rather than cut more."""
FILL = 0.8
"""A line leaves some of its share, because later ones may be longer."""


class Allotment:
    def __init__(self, accounts: Sequence[Account]) -> None:
        self._accounts = accounts
        # The run's other tasks must be able to go on meanwhile.
        self._room = [each.unclaimed - each.unclaimed // MARGIN for each in accounts]
        self.reserved = Usage(cost=0.0)

    def cap(self, quote: Quote, lines: int) -> int:
        """The tokens for this line's reply, if so many lines are still to be added."""
        fair = inf
        for account, room in zip(self._accounts, self._room, strict=True):
            read, wrote = account.budget.rates(quote)
            share = (room - account.budget.units(self.reserved)) / lines
            fair = min(fair, (share - quote.size * read) / wrote * FILL if wrote else inf)
        own = quote.cap if quote.is_own_cap else None
        return own or max(int(min(fair, USUAL_CAP)), LEAST_CAP, quote.least)

    def add(self, quote: Quote, cap: int) -> bool:
        """False if there is no room for the line."""
        more = _most(quote, cap)
        more.add(self.reserved)
        if not self._short(more):
            self.reserved = more
        return self.reserved is more

    def shortfall(self, quote: Quote, cap: int) -> Failure:
        [account, *_] = self._short(line := _most(quote, cap))
        return account.budget.exhausted(account.budget.units(line))

    def _short(self, usage: Usage) -> list[Account]:
        pairs = zip(self._accounts, self._room, strict=True)
        return [account for account, room in pairs if account.budget.units(usage) > room]

    async def spend(self) -> None:
        for account in self._accounts:
            await account.spend(account.budget.units(self.reserved))


def _most(quote: Quote, cap: int) -> Usage:
    """A token is at least one byte long. Only a budget in money needs the price."""
    cost = None
    with suppress(Failure):
        read, wrote = quote.prices()
        cost = quote.size * read + cap * wrote
    return Usage(total_tokens=quote.size + cap, cost=cost)

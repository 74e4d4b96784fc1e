"""Keeps each request within its run's budgets, by capping the reply at what they have set aside.

The cap is ours and not the author's, so it must never fail an item. A request whose reply it cuts
off, or whose server refuses it, is sent again.
"""

import math
from dataclasses import replace
from functools import partial

from fanfold import limits
from fanfold.codes import Code
from fanfold.errors import Failure
from fanfold.logs import log
from fanfold.specialists.catalog import Configuration
from fanfold.specialists.models import prices
from fanfold.specialists.models.provider_errors import CapTooLarge, may_blame_cap
from fanfold.specialists.models.request import Reply, Request, Send
from fanfold.specialists.models.wrappers.answers import reached
from fanfold.specialists.models.wrappers.retries import SendAgain
from fanfold.specialists.turn import Quote, Turn
from fanfold.values import objects_in

FRAMING = 256
"""Tokens that a provider may add around the texts of a request."""
_CAPS = ("max_tokens", "max_completion_tokens", "max_output_tokens", "maxOutputTokens")


class BudgetCap:
    def __init__(self, prices: prices.Prices, default_cap: int | None) -> None:
        self._prices = prices
        self._default_cap = default_cap
        self._refused_cap = math.inf
        """The model cannot write this much, so a cap as large is needless."""
        self._served_on = {""}
        """The tiers that a project's own setting has given to requests that named none."""

    async def __call__(self, send: Send, request: Request, turn: Turn) -> Reply:
        """Raises Failure if the run cannot afford the request."""
        reply = await self._capped(send, request, turn)
        if not request.tier:
            self._served_on.add(reply.tier)
        return reply

    async def _capped(self, send: Send, request: Request, turn: Turn) -> Reply:
        if not turn.supervisor:
            return await send(request, turn)
        with turn.clock.stopped():
            cap = await turn.supervisor.reserve(
                quote := self.quote(request, turn.reasoning_tokens, turn.least_cap)
            )
        if cap >= min(quote.cap or limits.REPLY_TOKENS, self._refused_cap, turn.refused_cap):
            return await send(request, turn)
        capped = replace(request.configuration, max_output_tokens=cap)
        try:
            reply = await send(replace(request, configuration=capped, budget_cap=cap), turn)
        except Failure as failure:
            if not may_blame_cap(failure):
                raise
            # The model's own limit is then below the cap, and so within what is set aside.
            turn.refused_cap = cap
            if isinstance(failure, CapTooLarge):
                self._refused_cap = min(self._refused_cap, cap)
            raise SendAgain from None
        if reached(cap, reply):
            log.warning("reply_cut_by_budget", output_tokens=reply.usage.output_tokens)
            turn.least_cap = 2 * cap
            raise SendAgain
        return reply

    def quote(self, request: Request, thought: int = 0, least_cap: int = 0) -> Quote:
        # Thinking that goes back to the server counts as input, though its text is not ours to see.
        size = request.size + FRAMING + thought
        settings = request.configuration
        # A cap among the options overrides ours, and Anthropic wants room for all its thinking.
        fixed, thinking = _option(settings, *_CAPS), _option(settings, "budget_tokens")
        own = fixed or settings.max_output_tokens
        cap = own or self._default_cap
        least = max(fixed, thinking + 1, least_cap)
        return Quote(size, cap, least, partial(self._dearest, size, request.tier), bool(own))

    def _dearest(self, size: int, tier: str) -> tuple[float, float]:
        tiers = (self._prices.rates(size, each) for each in ([tier] if tier else self._served_on))
        if not (rates := max(filter(None, tiers), default=None)):
            raise Failure(Code.PRICE_UNKNOWN, prices.unknown(self._prices.model.alias))
        return max(rates.input, rates.cache_write) + rates.request / size, rates.output


def _option(settings: Configuration, *names: str) -> int:
    values = (each.get(name) for each in objects_in(dict(settings.options)) for name in names)
    return max((value for value in values if isinstance(value, int)), default=0)

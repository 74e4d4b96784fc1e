"""Charges each try of a request to its turn, and logs and traces it."""

import asyncio
from time import monotonic
from typing import Any

from fanfold import metrics, tracing, waits
from fanfold.logs import log
from fanfold.specialists.models.exchange import HOUR_WRITES, log_entry
from fanfold.specialists.models.prices import Prices
from fanfold.specialists.models.provider_errors import (
    NoCapacity,
    Retryable,
    Throttled,
    error_in_finish,
)
from fanfold.specialists.models.request import Reply, Request, Send, size_of, tokens_in
from fanfold.specialists.models.wrappers.answers import WHOLE
from fanfold.specialists.models.wrappers.retries import SendAgain
from fanfold.specialists.turn import Turn
from fanfold.usage import Usage


class Meter:
    def __init__(self, prices: Prices, provider: str) -> None:
        self._prices = prices
        self._attributes = tracing.model_attributes(provider, prices.model.name)

    async def __call__(self, send: Send, request: Request, turn: Turn) -> Reply:
        entry: dict[str, Any] = {"probe": True} if request.is_probe else {}
        sent, token = monotonic(), log_entry.set(entry)
        lost_to: waits.Cause | None = None
        try:
            with tracing.model_request(self._attributes, entry):
                reply = await send(request, turn)
                reply.usage = usage = self._usage(request, reply)
                turn.pay(usage)
                metrics.reply_bought(self._attributes, usage)
                entry.update(input_tokens=usage.input_tokens, output_tokens=usage.output_tokens)
                entry.update(_savings(request, reply))
                # A reply that ends in an error is billed like any other.
                if reply.finish not in WHOLE and (failure := error_in_finish(reply.finish)):
                    entry["error"] = f"the finish reason is {reply.finish}"
                    raise failure
            return reply
        except asyncio.CancelledError:
            entry["interrupted"] = True
            raise
        except (Retryable, SendAgain) as error:
            lost_to = _cause_of(error)
            raise
        finally:
            log_entry.reset(token)
            self._log(entry, seconds := monotonic() - sent)
            # A probe is sent within a wait, which covers its time.
            if lost_to and not request.is_probe:
                waits.lost(lost_to, seconds)

    def _log(self, entry: dict[str, Any], seconds: float) -> None:
        entry["seconds"] = round(seconds, 3)
        write = log.warning if "error" in entry and entry.get("status") != 429 else log.info
        write("model_request", model=self._prices.model.name, **entry)

    def _usage(self, request: Request, reply: Reply) -> Usage:
        """A budget must also hold on a server that reports no usage, or one that cannot be true."""
        details = reply.counts or {}
        counts = {k: v for k, v in details.items() if isinstance(v, int) and 0 <= v < 2**32}
        if (read := counts.get("input_token_count")) is None:
            read = request.tokens
        if (shown := counts.get("output_token_count")) is None:
            shown = tokens_in(size_of(reply.message))
        # Gemini and xAI bill for thinking, but count it only in the total.
        unseen = 0
        if "input_token_count" in counts:
            unseen = max(0, counts.get("total_token_count", 0) - read - shown)
        wrote = shown + unseen
        cached = counts.get("cache_read_input_token_count", 0)
        stored = reply.cache_writes
        for_an_hour = counts.get(HOUR_WRITES, 0)
        # A batch's lines do not say that they are one.
        tier = "batch" if request.economy == "batch" else reply.tier or request.tier
        rates = self._prices.rates(read, tier)
        return Usage(
            read,
            wrote,
            read + wrote,
            rates.cost(read, wrote, cached, stored, for_an_hour) if rates else None,
            cached_tokens=cached,
            reasoning_tokens=counts.get("reasoning_output_token_count") or unseen,
            bought_replies=1,
            unpriced_models=[] if rates else [self._prices.model.alias],
        )


def _cause_of(error: Exception) -> waits.Cause:
    if isinstance(error, NoCapacity):
        return "flex"
    return "rate_limit" if isinstance(error, Throttled) else "provider"


def _savings(request: Request, reply: Reply) -> dict[str, Any]:
    usage, tier = reply.usage, reply.tier or request.tier
    known: dict[str, Any] = {
        "cached_tokens": usage.cached_tokens,
        "cache_write_tokens": reply.cache_writes,
    }
    known |= {"tier": tier if tier not in ("default", "standard") else ""}
    return {name: value for name, value in known.items() if value}

"""Has the provider cache what later requests will begin with, and nothing else.

Newer models write their cache only at a mark, and charge more for that than for plain input. An
entry exists only once a reply has begun, so one request writes it while the others wait.
"""

import asyncio
from collections import Counter, OrderedDict
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, nullcontext, suppress
from dataclasses import dataclass, field, replace
from time import monotonic

from fanfold.logs import log
from fanfold.specialists.models.prices import Prices
from fanfold.specialists.models.providers import Endpoint
from fanfold.specialists.models.request import Marks, Reply, Request, Send, size_of
from fanfold.specialists.turn import Turn

BYTES_PER_TOKEN = 3
"""It is low, so that a prefix that is long enough is never taken for too short."""
WARM_SECONDS = 240
"""An entry lasts five minutes from its last use, or longer."""
LONGEST_WAIT = {"": 30, "flex": 300}
"""Seconds, by tier, after which requests stop waiting for the one that writes."""
PREFIXES = 256
WRITE_FEE, READ_SAVING = 0.25, 0.9
"""As shares of the plain price."""
_OWN_SETTINGS = {"prompt_cache_options", "cache_control"}


@dataclass
class _Prefix:
    """What some requests begin with."""

    writing: asyncio.Lock = field(default_factory=asyncio.Lock)
    warm_until: float = 0
    replies: Counter[tuple[int, bool]] = field(default_factory=Counter)
    """How many replies to so many messages have called a tool, and how many have not."""

    def chance_of_another_round(self, messages: int) -> float:
        called, ended = self.replies[messages, True], self.replies[messages, False]
        return (called + 1) / (called + ended + 2)


class PromptCache:
    def __init__(self, prices: Prices, endpoint: Endpoint) -> None:
        self._prices = prices
        self._is_anthropic = endpoint.provider == "anthropic"
        self._is_openai = not self._is_anthropic and endpoint.provider != "gemini"
        self._least_tokens = 512 if self._is_anthropic else 1_024
        self._least = BYTES_PER_TOKEN * self._least_tokens
        self._has_billed_writes = False
        """A deployment's name may not say which model it is, but its replies do."""
        self._prefixes: OrderedDict[int, _Prefix] = OrderedDict()

    async def __call__(self, send: Send, request: Request, turn: Turn) -> Reply:
        is_long = request.size >= self._least
        reply = await (self._send_marked(send, request, turn) if is_long else send(request, turn))
        if turn.supervisor and turn.supervisor.is_trial:
            self._log_prefix(request, reply)
        return reply

    async def _send_marked(self, send: Send, request: Request, turn: Turn) -> Reply:
        prefix, is_shared = self._prefix(request), self._is_shared(request)
        async with self._once_written(prefix, request, turn, is_shared=is_shared):
            reply = await send(self.marked(request), turn)
            prefix.warm_until = monotonic() + WARM_SECONDS
        self._has_billed_writes |= bool(reply.cache_writes)
        prefix.replies[len(request.messages), any(c.call_id for c in reply.message.contents)] += 1
        return reply

    def marked(self, request: Request) -> Request:
        has_own = _OWN_SETTINGS & request.configuration.options.keys()
        if has_own or request.size < self._least or not self._takes_marks:
            return request
        return replace(request, marks=Marks(self._is_shared(request), self._pays_at_end(request)))

    @property
    def _takes_marks(self) -> bool:
        if self._is_anthropic or not self._is_openai:
            return self._is_anthropic
        rates = self._prices.rates(0)
        is_listed = rates and rates.cache_write > rates.input and self._prices.is_openais
        return bool(is_listed or self._has_billed_writes)

    def _is_shared(self, request: Request) -> bool:
        """A chat's instructions are read again in its next turn, or in another chat."""
        is_repeated = not request.prompt or request.prompt.has_siblings
        return is_repeated and request.shared_size >= self._least

    def _pays_at_end(self, request: Request) -> bool:
        """Whether a mark after the last message is likely to save more than it costs."""
        if not request.prompt:
            return True
        if not (request.tools and request.may_call):
            return False
        messages = request.messages
        replied = [at for at, each in enumerate(messages) if each.role == "assistant"]
        new = sum(map(size_of, messages[replied[-1] :])) if replied else None
        own = request.size - request.shared_size * self._is_shared(request)
        new, old = (own, 0) if new is None else (new, own - new)
        chance = self._prefix(request).chance_of_another_round(len(messages))
        return (old + new * chance) * READ_SAVING > new * WRITE_FEE

    def _prefix(self, request: Request) -> _Prefix:
        told = request.instructions, request.format_instruction, len(request.tools)
        key = hash((*told, request.prompt and request.prompt.shared))
        prefix = self._prefixes[key] = self._prefixes.pop(key, _Prefix())
        if len(self._prefixes) > PREFIXES:
            self._prefixes.popitem(last=False)
        return prefix

    @asynccontextmanager
    async def _once_written(
        self, prefix: _Prefix, request: Request, turn: Turn, *, is_shared: bool
    ) -> AsyncIterator[None]:
        """The first request goes alone. If it fails, the next takes its place."""
        is_writer = False
        if is_shared and turn.in_run and prefix.warm_until < monotonic() and self._has_cache:
            waiting = turn.waiting("cache") if prefix.writing.locked() else nullcontext()
            with waiting, suppress(TimeoutError):
                async with asyncio.timeout(LONGEST_WAIT.get(request.tier, 30)):
                    is_writer = await prefix.writing.acquire()
            if is_writer and prefix.warm_until > monotonic():
                is_writer = False
                prefix.writing.release()
        try:
            yield
        finally:
            if is_writer:
                prefix.writing.release()

    def _log_prefix(self, request: Request, reply: Reply) -> None:
        """The whole run will pay otherwise for the prefix, so a trial prices that part."""
        usage = reply.usage
        if not (rates := self._prices.rates(usage.input_tokens, reply.tier or request.tier)):
            return
        tokens = round(usage.input_tokens * request.shared_size / request.size)
        in_cache = usage.cached_tokens + reply.cache_writes
        if in_cache and not self._pays_at_end(request):
            tokens = in_cache
        # A trial of one request has not shown whether the provider caches so much.
        is_untried = not self._is_shared(request) and self._takes_marks
        is_long = request.shared_size >= self._least and tokens >= self._least_tokens
        will_cache = in_cache or (is_untried and is_long)
        log.info(
            "prefix_priced",
            tokens=tokens,
            paid=rates.cost(tokens, 0, usage.cached_tokens, reply.cache_writes) - rates.request,
            first=tokens * (rates.cache_write if will_cache else rates.input),
            later=tokens * (rates.cache_read if will_cache else rates.input),
        )

    @property
    def _has_cache(self) -> bool:
        rates = self._prices.rates(0)
        return self._takes_marks or bool(rates and rates.cache_read < rates.input)

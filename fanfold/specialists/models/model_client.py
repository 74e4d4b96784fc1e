"""One model, whatever its provider. Every request that an agent makes passes through here.

Limits and retries sit below the framework's tool loop, so a retry never repeats a tool call.
"""

import asyncio
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cached_property, partial
from importlib import import_module
from itertools import count
from time import monotonic, time

from agent_framework import Content, Message

from fanfold import limits, metrics, tracing
from fanfold.errors import Failure
from fanfold.logs import log
from fanfold.specialists.catalog import Configuration, Model
from fanfold.specialists.models import prices, provider_errors, replies, reuse
from fanfold.specialists.models.budgeting import Budgeting, WrongCap
from fanfold.specialists.models.exchange import Client, Exchange, Request, Try
from fanfold.specialists.models.limiter import Limiter, Permit, limits_of, throttled
from fanfold.specialists.models.outages import PROBE_PROMPT, Outages, Tries
from fanfold.specialists.models.provider_errors import (
    Retryable,
    Throttled,
    Unreachable,
    Unsupported,
)
from fanfold.specialists.models.providers import Endpoint
from fanfold.specialists.models.replies import Reply
from fanfold.specialists.models.shared_limiter import Leases, SharedLimiter
from fanfold.specialists.models.transport import Transport
from fanfold.specialists.turn import Turn

_APIS = {
    "chat": ("openai_apis", "ChatCompletions"),
    "responses": ("openai_apis", "Responses"),
    "anthropic": ("anthropic_api", "Messages"),
    "gemini": ("gemini_api", "GenerateContent"),
}
"""Each is imported when a model uses it, because an SDK is slow to import and may be absent."""
NOTICEABLE_WAIT = 0.02
ALWAYS_FITS = 4_096
"""Bytes of prompt that even the smallest of Ollama's default windows holds."""
_PROBE = Request([Message("user", [PROBE_PROMPT])], Configuration(max_output_tokens=16))


class _Stalled(Exception):
    """The turn's time ran out while a request was unanswered."""


class ModelClient:
    def __init__(
        self,
        model: Model,
        endpoint: Endpoint,
        env: Mapping[str, str],
        leases: Callable[[], Leases] | None,
    ) -> None:
        self._model = model
        self._endpoint = endpoint
        self._limiter = (
            SharedLimiter(model, leases) if leases and limits_of(model) else Limiter(model)
        )
        self._outages = Outages(model.name)
        self._prices = prices.Prices(model, env)
        self._budgeting = Budgeting(self._prices)
        self._transport = Transport(endpoint, env)
        self._attributes = tracing.model_attributes(endpoint.provider, model.name)
        self._refused = frozenset[str]()
        """The features that requests have succeeded without, after the server refused them."""

    @cached_property
    def _apis(self) -> list[tuple[type[Exchange], Client]]:
        """A run whose replies are all reused never imports the SDK."""
        apis = []
        for api, url in self._endpoint.apis.items():
            module, name = _APIS[api]
            kind: type[Exchange] = getattr(import_module(f"{__package__}.{module}"), name)
            apis.append((kind, kind.client(self._model.name, url, self._transport)))
        return apis

    def serves(self, model: Model, endpoint: Endpoint) -> bool:
        return (model, endpoint) == (self._model, self._endpoint)

    async def complete(self, request: Request, turn: Turn) -> Message:
        """The model's whole answer or its tool calls, or a Failure. `turn.usage` pays for it."""
        stored = None if reuse.asks_for_search(request, self._model) else turn.replies
        if stored:
            with turn.clock.stopped():
                found = await stored.find(reuse.describe(request, self._model, self._endpoint))
            if found:
                turn.reasoning_tokens += found.usage.reasoning_tokens
                saved, age = found.usage.total_tokens, round(time() - found.bought)
                log.info("reply_reused", model=self._model.name, saved_tokens=saved, age=age)
                return reuse.unpack(found.message)
        reply, exchange = await self._send(request, turn)
        turn.reasoning_tokens += reply.usage.reasoning_tokens
        if exchange.may_cut_prompt and await self._was_cut(request, reply, turn):
            raise provider_errors.too_long()
        cap = request.configuration.max_output_tokens
        message = replies.accept(reply.message, reply.finish, reply.usage, cap)
        if stored and not reuse.is_grounded(exchange.payload):
            stored.save(reuse.pack(message), reply.usage)
        return message

    async def relay(self, exchange: Try, client: Client, turn: Turn) -> None:
        """Send a request through the app's own client, which retries all but a rate limit."""
        for number in count(1):
            try:
                await self._try(exchange, client, turn, monotonic())
                return
            except WrongCap:
                continue
            except Throttled as error:
                await self._back_off(error, number, Tries(), self._refused, turn)

    async def close(self) -> None:
        await self._limiter.close()
        await self._transport.aclose()

    async def _send(self, request: Request, turn: Turn) -> tuple[Reply, Exchange]:
        """Try the request until it is answered, or until another try would be of no use."""
        refused, tries, say = self._refused, None, request.on_text
        ready = monotonic()
        for number in count(1):
            if turn.in_run and self._outages.ongoing:
                with turn.waiting("provider"):
                    await self._outages.wait(partial(self._probe, refused, turn))
            speech = say and replies.Speech(say)
            exchange, client = self._begin(
                replace(request, on_text=speech.hear) if speech else request, refused
            )
            try:
                reply = await self._try(exchange, client, turn, ready)
                break
            except (_Stalled, WrongCap):
                ready = monotonic()
            except Unsupported as refusal:
                if refusal.feature in exchange.features:
                    refused |= {exchange.features[refusal.feature]}
                elif refusal.feature == "api":
                    raise provider_errors.not_found(refusal.answered) from None
                else:
                    raise
            except Retryable as error:
                # Words that were streamed to a person cannot be taken back.
                if speech and speech.begun:
                    raise
                tries, ready = tries or Tries(), monotonic()
                with turn.waiting("rate_limit" if isinstance(error, Throttled) else "provider"):
                    await self._back_off(error, number, tries, refused, turn)
        self._refused |= refused
        return reply, exchange

    def _begin(self, request: Request, refused: frozenset[str]) -> tuple[Exchange, Client]:
        kind, client = self._apis[-1 if "api" in refused else 0]
        exchange = kind(request, refused, self._endpoint)
        if len(self._apis) > 1:
            exchange.uses("api")
        return exchange, client

    async def _back_off(
        self, error: Retryable, number: int, tries: Tries, refused: frozenset[str], turn: Turn
    ) -> None:
        if isinstance(error, Throttled):
            if number >= limits.THROTTLED_TRIES:
                raise throttled()
            # The limiter has already begun a pause, for everyone.
            async with turn.throttled():
                await asyncio.sleep(error.retry_after)
        elif isinstance(error, Unreachable) and not self._transport.reached:
            try:
                await self._outages.back_off(tries, error, None)
            except Unreachable:
                message = "The provider cannot be reached. Check its URL, and that it is running."
                raise provider_errors.Misconfigured(message) from None
        else:
            probe = partial(self._probe, refused, turn) if turn.in_run else None
            await self._outages.back_off(tries, error, probe)

    async def _probe(self, refused: frozenset[str], turn: Turn) -> bool:
        exchange, client = self._begin(_PROBE, refused)
        exchange.entry["probe"] = True
        try:
            async with asyncio.timeout(limits.PROBE_SECONDS):
                await self._try(exchange, client, turn, monotonic())
        except (Retryable, TimeoutError):
            return False
        except Failure:
            pass  # Any other refusal shows that the provider is up.
        return True

    async def _try(self, exchange: Try, client: Client, turn: Turn, ready: float) -> Reply:
        """Send the request once, if the run's budget allows it."""
        send = partial(self._exchange, exchange, client, turn, ready)
        return await self._budgeting.send(exchange, turn, send)

    async def _exchange(self, exchange: Try, client: Client, turn: Turn, ready: float) -> Reply:
        """Send the request when the limiter allows it, and log how that went."""
        request, entry, limiter = exchange.request, exchange.entry, self._limiter
        permit = Permit(0)
        if self._model.tokens_per_minute:
            # A budget's cap is far above the usual reply, and would fill the minute by itself.
            cap = None if exchange.budget_cap else request.configuration.max_output_tokens
            permit.tokens = replies.input_tokens(request) + (cap or 0)
        if not limiter.try_acquire(permit):
            async with turn.throttled():
                await limiter.acquire(permit, turn.requester)
        try:
            with tracing.model_request(self._attributes, entry):
                async with asyncio.timeout(None) as stall:
                    turn.clock.on_step = self._watch(permit, turn, stall)
                    response = await exchange.send(client)
                usage = replies.usage_of(response, request, self._prices)
                turn.usage.add(usage)
                metrics.reply_bought(self._attributes, usage)
                if turn.supervisor:
                    turn.supervisor.settle(usage)
                entry.update(input_tokens=usage.input_tokens, output_tokens=usage.output_tokens)
                finish = (exchange.finish or "stop").lower()
                if finish not in replies.WHOLE and (
                    failure := provider_errors.error_in_finish(finish)
                ):
                    entry["error"] = f"the finish reason is {finish}"
                    raise failure
            limiter.succeeded(permit, usage.total_tokens)
            self._outages.answered()
            return Reply(response.messages[0], finish, usage)
        except Throttled as error:
            limiter.refused(permit, error.retry_after)
            raise
        except TimeoutError:
            entry["error"] = "no reply within the agent's timeout, so it is sent once more"
            limiter.stalled(permit)
            raise _Stalled from None
        except asyncio.CancelledError:
            entry["interrupted"] = True
            raise
        finally:
            turn.clock.on_step = None
            limiter.release()
            write = log.warning if "error" in entry and entry.get("status") != 429 else log.info
            seconds, waited = round(monotonic() - permit.issued, 3), round(permit.issued - ready, 3)
            waits, turn.waits = turn.waits, {}
            if waits and waited >= NOTICEABLE_WAIT:
                entry["waited_for"] = max(waits, key=waits.__getitem__)
            write("model_request", model=self._model.name, seconds=seconds, waited=waited, **entry)

    def _watch(self, permit: Permit, turn: Turn, stall: asyncio.Timeout) -> Callable[[], None]:
        """What the turn's clock does at each step while this request is unanswered."""
        clock, limiter = turn.clock, self._limiter
        left, seen = clock.left, permit.answers

        def on_step() -> None:
            nonlocal seen
            if seen < min(limiter.answers, permit.answers + permit.ahead):
                # The server may have kept this request in a queue behind our own earlier ones.
                clock.left, seen = left, limiter.answers
            elif clock.left <= 0 and turn.may_resend:
                clock.left, turn.may_resend = left, False
                stall.reschedule(0)

        return on_step

    async def _was_cut(self, request: Request, reply: Reply, turn: Turn) -> bool:
        """Ollama fits a prompt to its window and answers anyway. Only the token count shows it."""
        read, last = reply.usage.input_tokens, len(request.messages) - 1
        # It drops the oldest messages first, and the oldest of a tool loop is the task. A loop only
        # grows, so its final request is the one to test.
        is_final = not any(each.call_id for each in reply.message.contents)
        may_drop = last and is_final and replies.input_size(request) > ALWAYS_FITS
        # A single message that is too long is cut to the window, whose size is a round number.
        may_cut = not (read % 512 and read % 1000)
        if not (read and (may_drop or may_cut)):
            return False
        # The count does not change when a message that the model never read is made longer.
        messages, at = list(request.messages), 0 if may_drop else last
        messages[at] = _longer(messages[at])
        brief = replace(request.configuration, max_output_tokens=1)
        again = replace(request, messages=messages, configuration=brief, on_text=None)
        longer, _ = await self._send(again, turn)
        return longer.usage.input_tokens == read


def _longer(message: Message) -> Message:
    *earlier, last = message.contents
    if last.call_id:
        longer = Content.from_function_result(last.call_id, result=f"{last.result} Go on.")
    else:
        longer = Content.from_text(f"{last.text} Go on.")
    return Message(message.role, [*earlier, longer])

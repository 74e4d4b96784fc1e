"""One model, as the framework sees it. Every request that it makes passes through here.

Limits and retries sit below the framework's tool loop, so a retry never repeats a tool call.
"""

import asyncio
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from time import monotonic
from typing import Any, Self

import aiohttp
from openai.types.chat import ChatCompletion
from opentelemetry import trace
from tenacity import (
    AsyncRetrying,
    RetryCallState,
    retry_if_exception_type,
    wait_exponential,
    wait_random,
)

from fanfold import limits, tracing
from fanfold.codes import Code
from fanfold.errors import Failure
from fanfold.logs import log
from fanfold.specialists.catalog import Model
from fanfold.specialists.models import replies, responses
from fanfold.specialists.models.limiter import Limiter, Ticket, throttled
from fanfold.specialists.models.refusals import (
    ChatRefused,
    FormatRefused,
    Misconfigured,
    Retryable,
    Throttled,
    Unreachable,
    interpret,
    too_long,
)
from fanfold.specialists.models.replies import Completion, Tokens
from fanfold.specialists.models.transport import Transport, events
from fanfold.specialists.turn import Turn, current_turn
from fanfold.usage import Usage
from fanfold.values import encode

BYTES_PER_TOKEN = 4
"""An estimate, for before the provider has counted, or when it does not."""

_backoff = wait_exponential(0.4, max=4) + wait_random(0, 0.3)
_tracer = trace.get_tracer("fanfold")


class Completions:
    """Stands where the framework expects `AsyncOpenAI().chat.completions`."""

    def __init__(self, model: Model, transport: Transport) -> None:
        self.model = model
        self.transport = transport
        self.url = transport.url(model.name)
        self.limiter = Limiter(model)
        self.reached = False
        """Whether anything has answered at the URL. If so, a later silence is an outage."""
        self._chat_refused = False
        self._refused_formats: set[bytes] = set()
        ChatCompletion.model_rebuild()

    @property
    def chat(self) -> Self:
        return self

    @property
    def completions(self) -> Self:
        return self

    async def create(self, **body: Any) -> ChatCompletion:
        turn = current_turn.get()
        if turn.rounds >= limits.MODEL_ROUNDS:
            message = f"The model was still calling tools after {limits.MODEL_ROUNDS} replies."
            raise Failure(Code.TOOL_LOOP_EXHAUSTED, message)
        if turn.on_event:
            body |= {"stream": True, "stream_options": {"include_usage": True}}
        completion = await self._complete(body, turn)
        if await self._was_cut(body, completion, turn):
            raise too_long()
        turn.rounds += 1
        return replies.accept(completion, self.model.name, body.get("max_completion_tokens"))

    async def _was_cut(self, body: dict[str, Any], completion: Completion, turn: Turn) -> bool:
        """Ollama cuts a prompt to its window and answers anyway. Only the count betrays it."""
        read = completion.usage and completion.usage.prompt_tokens
        if completion.system_fingerprint != "fp_ollama" or not read or (read % 512 and read % 1000):
            return False
        # A round count may be chance. At the window, a longer prompt counts the same.
        *earlier, last = body["messages"]
        longer = last | {"content": f"{last['content']} Go on."}
        probe = body | {"messages": [*earlier, longer], "max_tokens": 1}
        return ((await self._complete(probe, turn)).usage or Tokens()).prompt_tokens == read

    async def _complete(self, body: dict[str, Any], turn: Turn) -> Completion:
        """`response_format` only helps: the schema is in the instructions, and is checked here."""
        if "response_format" in body:
            wanted = encode(body["response_format"])
            if wanted not in self._refused_formats:
                try:
                    return await self._send(body, turn)
                except FormatRefused:
                    self._refused_formats.add(wanted)
            del body["response_format"]
        return await self._send(body, turn)

    async def _send(self, body: dict[str, Any], turn: Turn) -> Completion:
        """A deployment's name does not tell which API its model needs, but a refusal does."""
        if not self._chat_refused:
            try:
                return await _Exchange(self, body, turn, chat=True).send()
            except ChatRefused:
                self._chat_refused = True
        return await _Exchange(self, body, turn, chat=False).send()


class _Exchange:
    """One request, through as many tries as it is allowed."""

    def __init__(self, to: Completions, body: dict[str, Any], turn: Turn, *, chat: bool) -> None:
        self._to = to
        self._model = to.model
        self._body = body
        self._chat = chat
        self._content = encode(body if chat else responses.request(body))
        self._turn = turn
        self._ready = monotonic()
        self._outages = 0
        self._retry_after = 0.0
        self._spoken = False

    async def send(self) -> Completion:
        # Setting tenacity up costs a sixth of a call, so it starts from the first failure.
        try:
            return await self._try()
        except Retryable as error:
            first = [error]

        async def again() -> Completion:
            if first:
                raise first.pop()
            return await self._try()

        retryable = retry_if_exception_type(Retryable)
        retrying = AsyncRetrying(self._sleep, self._stop, self._wait, retryable, reraise=True)
        try:
            return await retrying(again)
        except Throttled:
            raise throttled() from None
        except Unreachable:
            if self._to.reached:
                raise
            message = "The provider cannot be reached. Check its URL, and that it is running."
            raise Misconfigured(message) from None

    def _stop(self, state: RetryCallState) -> bool:
        # Words that were streamed to a person cannot be taken back.
        return (
            self._spoken
            or self._outages >= limits.OUTAGE_TRIES
            or state.attempt_number >= limits.THROTTLED_TRIES
            or self._retry_after > limits.RETRY_AFTER_SECONDS
        )

    def _wait(self, state: RetryCallState) -> float:
        # After a 429 the limiter backs off, for everyone.
        if state.outcome and isinstance(state.outcome.exception(), Throttled):
            return self._retry_after
        return max(self._retry_after, _backoff(state))

    async def _sleep(self, seconds: float) -> None:
        with self._turn.clock.stopped():
            await asyncio.sleep(seconds)

    async def _try(self) -> Completion:
        limiter = self._to.limiter
        ticket = Ticket(self._estimate() if self._model.tokens_per_minute else 0)
        if not limiter.try_acquire(ticket):
            with self._turn.clock.stopped():
                await limiter.acquire(ticket, self._turn.requester)
        entry: dict[str, Any] = {}
        try:
            with self._span(entry):
                completion = await self._post(entry)
                limiter.succeeded(ticket, self._account(completion, entry))
            return completion
        except Retryable as error:
            self._retry_after = error.retry_after
            if isinstance(error, Throttled):
                limiter.refused(ticket, error.retry_after)
            else:
                self._outages += 1
            raise
        except asyncio.CancelledError:
            entry["interrupted"] = True
            raise
        finally:
            limiter.release()
            waited, self._ready = ticket.issued - self._ready, monotonic()
            write = log.warning if "error" in entry and entry.get("status") != 429 else log.info
            seconds = round(self._ready - ticket.issued, 3)
            name = self._model.name
            write("model_request", model=name, seconds=seconds, waited=round(waited, 3), **entry)

    async def _post(self, entry: dict[str, Any]) -> Completion:
        transport = self._to.transport
        url = self._to.url if self._chat else transport.responses_url
        gather = replies.gather if self._chat else responses.gather
        decode = replies.decode if self._chat else responses.decode
        try:
            async with await transport.post(url, self._content) as response:
                self._to.reached = True
                if response.status != 200:
                    entry.update(
                        status=response.status, error=await response.text(errors="replace")
                    )
                    raise interpret(response.status, entry["error"], response.headers)
                if response.content_type == "text/event-stream":
                    return await gather(events(response), self._say)
                return decode(await response.read())
        except (aiohttp.ClientError, OSError) as error:
            entry["error"] = f"{type(error).__name__}: {error}"
            kind = Unreachable if isinstance(error, aiohttp.ClientConnectorError) else Retryable
            raise kind("The connection to the provider failed.") from None
        except ValueError as error:
            entry["error"] = repr(error)
            message = "The reply was not a chat completion. Check the provider's URL."
            raise Failure(Code.PROVIDER_FAILED, message) from None

    def _say(self, text: str) -> None:
        self._spoken = True
        self._turn.emit({"type": "delta", "content": text})

    def _estimate(self) -> int:
        allowed: int = self._body.get("max_completion_tokens", 0)
        return _tokens(self._content) + allowed

    def _account(self, completion: Completion, entry: dict[str, Any]) -> int:
        # A budget must also hold on a server that reports no usage.
        counted, model = completion.usage or Tokens(), self._model
        read, wrote = counted.prompt_tokens, counted.completion_tokens
        read = _tokens(self._content) if read is None else read
        wrote = _tokens(encode(completion.choices)) if wrote is None else wrote
        usage = Usage(read, wrote, counted.total_tokens or read + wrote)
        if model.input_price is not None or model.output_price is not None:
            usage.cost = (read * (model.input_price or 0) + wrote * (model.output_price or 0)) / 1e6
        self._turn.usage.add(usage)
        entry.update(input_tokens=read, output_tokens=wrote)
        return usage.total_tokens

    def _span(self, entry: dict[str, Any]) -> AbstractContextManager[None]:
        return self._traced(entry) if tracing.is_on() else nullcontext()

    @contextmanager
    def _traced(self, entry: dict[str, Any]) -> Iterator[None]:
        attributes = {
            "gen_ai.operation.name": "chat",
            "gen_ai.provider.name": self._to.transport.provider.name,
            "gen_ai.request.model": self._model.name,
        }
        name = f"chat {self._model.name}"
        with _tracer.start_as_current_span(name, None, trace.SpanKind.CLIENT, attributes) as span:
            try:
                yield
            except Failure as failure:
                span.set_attribute("error.type", str(entry.get("status", failure.code)))
                raise
            for key in ("input_tokens", "output_tokens"):
                span.set_attribute(f"gen_ai.usage.{key}", entry[key])


def _tokens(content: bytes) -> int:
    return len(content) // BYTES_PER_TOKEN

"""Sends a workflow's model requests through the run's budgets and the models' limits.

The framework's way in is middleware, but that is set on one agent or client, and a workflow may
build these anywhere. So this wraps the one method that every chat client inherits. Outside a
running workflow, that method does what it did before.
"""

import asyncio
from collections.abc import AsyncIterator, Coroutine, Mapping, Sequence
from contextlib import asynccontextmanager, closing
from contextvars import ContextVar
from functools import cache, partial, wraps
from typing import Any, TypeVar

from agent_framework import (
    BaseChatClient,
    ChatResponse,
    ChatResponseUpdate,
    FunctionTool,
    Message,
    ResponseStream,
)

from fanfold.errors import Failure, StoreError
from fanfold.orchestration.activities.attempt import Attempt
from fanfold.orchestration.activities.supervision import Supervision
from fanfold.orchestration.python_workflows.replies import SuperstepReplies
from fanfold.specialists.catalog import Configuration
from fanfold.specialists.models import provider_errors
from fanfold.specialists.models.exchange import Client, current_exchange, log_entry, present
from fanfold.specialists.models.request import Reply, Request, identity_of
from fanfold.specialists.turn import Clock, Turn
from fanfold.values import digest

T = TypeVar("T")

_meter: ContextVar["_Meter | None"] = ContextVar("meter", default=None)


@asynccontextmanager
async def metered(attempt: Attempt, clock: Clock, replies: SuperstepReplies) -> AsyncIterator[None]:
    """A request that may not be sent cancels the block, which then raises the Failure."""
    _wrap_chat_clients()
    await replies.restore()
    meter = _Meter(attempt, clock, replies)
    token = _meter.set(meter)
    try:
        async with meter.scope:
            yield
    except TimeoutError:
        if not meter.failure:
            raise
        await replies.save()
        raise meter.failure from None
    finally:
        meter.ended.set()
        _meter.reset(token)


@cache
def _wrap_chat_clients() -> None:
    get_response: Any = BaseChatClient.get_response

    @wraps(get_response)
    def wrapper(client: Client, *arguments: Any, **keywords: Any) -> Any:
        meter = _meter.get()
        # A specialist's requests are already counted.
        if meter and not meter.ended.is_set() and not current_exchange.get(None):
            return get_response(_MeteredClient(client, meter), *arguments, **keywords)
        return get_response(client, *arguments, **keywords)

    BaseChatClient.get_response = wrapper  # type: ignore[method-assign, assignment]


class _MeteredClient:
    """The app's client, but for the method that sends one request.

    That lies below tool loops, middleware and compaction, which may all make requests themselves.
    """

    def __init__(self, client: Client, meter: "_Meter") -> None:
        self._client = client
        self._meter = meter

    def __getattr__(self, name: str) -> Any:
        return getattr(self._client, name)

    def _inner_get_response(self, **arguments: Any) -> Any:
        relay = _Relay(arguments)

        async def respond() -> ChatResponse[Any]:
            relay.loop = asyncio.get_running_loop()
            await _run_on(self._meter.loop, self._meter.send(relay, self._client))
            return relay.response

        async def replay() -> AsyncIterator[ChatResponseUpdate]:
            await respond()
            for update in relay.updates:
                yield update

        if arguments["stream"]:
            return ResponseStream(replay(), finalizer=lambda _: relay.response)
        return respond()


class _ClientError(Exception):
    """Carries what the app's client raised back to the app's code, which may handle it."""


class _Relay:
    """A stream is read whole, so that a slow reader holds no share of a limit or a budget."""

    loop: asyncio.AbstractEventLoop
    """The one that the app's code awaits the reply on."""
    response: ChatResponse[Any]
    updates: Sequence[ChatResponseUpdate] = ()

    def __init__(self, arguments: Mapping[str, Any]) -> None:
        self._arguments = arguments
        self.options = options = arguments["options"]
        configuration = Configuration(
            options.get("max_tokens"), options=present(service_tier=options.get("service_tier"))
        )
        tools = options.get("tools")
        tools = [t for t in tools if isinstance(t, FunctionTool)] if isinstance(tools, list) else []
        self.request = Request(
            arguments["messages"], configuration, options.get("instructions"), tools
        )

    def describe(self) -> str:
        """What makes two requests of one superstep the same."""
        parts = [
            (message.role, part.uri, *identity_of(part))
            for message in self.request.messages
            for part in message.contents
        ]
        options = {k: v for k, v in self.options.items() if isinstance(v, str | int | float)}
        shape = self.options.get("response_format")
        tools = [tool.name for tool in self.request.tools]
        return repr((parts, options, getattr(shape, "__name__", shape), tools))

    def answer_with(self, response: ChatResponse[Any]) -> None:
        self.response = response
        self.updates = [
            ChatResponseUpdate(
                role="assistant",
                contents=message.contents,
                message_id=message.message_id,
                response_id=response.response_id,
                conversation_id=response.conversation_id,
                finish_reason=response.finish_reason,
            )
            for message in response.messages
        ]

    async def send(self, client: Client, request: Request, _: Turn) -> Reply:
        """The app's client retries all but a rate limit by itself."""
        entry = log_entry.get()
        try:
            await _run_on(self.loop, self._receive(client, request.budget_cap))
        except Exception as error:
            entry["error"] = repr(error)
            refusal = _refusal(error)
            if isinstance(refusal, provider_errors.Throttled):
                entry["status"] = 429
                raise refusal from None
            if refusal and request.budget_cap and provider_errors.may_blame_cap(refusal):
                raise refusal from None
            raise _ClientError(error) from None
        finish = "length" if self.response.finish_reason == "length" else "stop"
        contents = [content for each in self.response.messages for content in each.contents]
        return Reply(Message("assistant", contents), finish, self.response.usage_details)

    async def _receive(self, client: Client, budget_cap: int | None) -> None:
        # A client that hands the request on to another client must not be counted twice.
        token = _meter.set(None)
        try:
            options = {**self.options, **present(max_tokens=budget_cap)}
            reply = await client._inner_get_response(**{**self._arguments, "options": options})
            if isinstance(reply, ResponseStream):
                async with reply:
                    self.updates = [update async for update in reply]
                    reply = await reply.get_final_response()
            self.response = reply
        finally:
            _meter.reset(token)


class _Meter:
    def __init__(self, attempt: Attempt, clock: Clock, replies: SuperstepReplies) -> None:
        self.loop = asyncio.get_running_loop()
        self.scope = asyncio.timeout(None)
        self.ended = asyncio.Event()
        self.failure: Exception | None = None
        self._attempt = attempt
        self._clock = clock
        self._replies = replies

    async def send(self, relay: _Relay, client: Client) -> None:
        context, node = self._attempt.context, self._attempt.node
        name = relay.options.get("model") or getattr(client, "model", None) or type(client).__name__
        key = digest(str(name), url := client.service_url(), relay.describe())
        if reply := self._replies.take(key):
            relay.answer_with(reply)
            return
        model = context.runner.model_at(str(name), url)
        # Executors run side by side, so each request is a turn with a reservation of its own.
        supervision, clock = Supervision(context, node), Clock(self._clock.left, self._clock)
        supervision.defer_at = None  # Starting again would repeat the superstep.
        turn = Turn(node.usage, context.run.id, clock, supervisor=supervision)
        try:
            with closing(supervision):
                await model.through(partial(relay.send, client))(relay.request, turn)
        except _ClientError as error:
            raise error.args[0] from error.args[0].__cause__
        except (Failure, StoreError) as failure:
            await self._halt(failure)
            raise
        self._replies.add(key, relay.response)
        if not self.ended.is_set():
            # The count must survive a crash, and so must the blame that `running_app_code` stored.
            shown = self._attempt.supervision.node
            context.store.nodes.note(
                context.run.id, shown.but(usage=node.usage, crashes=shown.crashes + 1)
            )

    async def _halt(self, failure: Exception) -> None:
        """The app's code never sees the failure, or it might catch it and go on without a reply."""
        if not (self.failure or self.ended.is_set()):
            self.failure = failure
            self.scope.reschedule(0)
        await self.ended.wait()


async def _run_on(loop: asyncio.AbstractEventLoop, work: Coroutine[Any, Any, T]) -> T:
    """A synchronous tool or executor may run an agent on a loop of its own, in another thread."""
    if loop is asyncio.get_running_loop():
        return await work
    return await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(work, loop))


def _refusal(error: BaseException | None) -> Failure | None:
    """What the provider's answer means. The framework wraps what the provider's SDK raised."""
    while error:
        response: Any = getattr(error, "response", None)
        if status := getattr(response, "status_code", None):
            return provider_errors.interpret(status, str(error), response.headers)
        error = error.__cause__
    return None

"""One try of one request, through one of the framework's clients. Each API has a subclass."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, replace
from typing import Any

import httpx2
from agent_framework import BaseChatClient, ChatResponse, FunctionTool, Message
from agent_framework.exceptions import ResponseInvalidatedException

from fanfold.errors import Failure
from fanfold.specialists.catalog import Configuration
from fanfold.specialists.models.provider_errors import Feature, Retryable, Unexplained
from fanfold.specialists.models.providers import Endpoint
from fanfold.values import encode

Payload = dict[str, Any]
"""A reply's JSON, or that of one event in its stream."""
Client = BaseChatClient[Any]

NO_KEY = "set-by-the-transport"
"""Given to each SDK, so that it does not look for a key of its own."""


@dataclass(frozen=True, slots=True)
class Request:
    """All that a model is shown and told, in no provider's format."""

    messages: Sequence[Message]
    configuration: Configuration
    instructions: str | None = None
    tools: Sequence[FunctionTool] = ()
    may_call: bool = True
    """False when `tools` only explains the calls among the messages."""
    response_format: dict[str, Any] | None = None
    format_instruction: str = ""
    """Asks for the reply's shape in words, for a model that is not shown a `response_format`."""
    on_text: Callable[[str], None] | None = None
    """Asks for a stream, and receives its words."""


class Try(ABC):
    """What budgets, limits and logs need to know of one try of a request."""

    default_cap: int | None = None
    """The most tokens that a reply may have on this API, unless the agent says."""

    def __init__(self, request: Request) -> None:
        self.request = request
        self.budget_cap: int | None = None
        self.entry: dict[str, Any] = {}
        """What the log is to say of this try."""
        self.finish: str | None = None
        """Why the reply ended, in the provider's own word."""

    @contextmanager
    def capped(self, tokens: int) -> Iterator[None]:
        """Within it, the request asks for no more than so many tokens."""
        request = self.request
        settings = replace(request.configuration, max_output_tokens=tokens)
        self.request, self.budget_cap = replace(request, configuration=settings), tokens
        try:
            yield
        finally:
            self.request, self.budget_cap = request, None

    @abstractmethod
    async def send(self, client: Client) -> ChatResponse[Any]:
        """A response with one message."""


class Exchange(Try):
    def __init__(self, request: Request, refused: frozenset[str], endpoint: Endpoint) -> None:
        super().__init__(request)
        self.endpoint = endpoint
        self.may_cut_prompt = False
        """Whether this server cuts a long prompt without saying so."""
        self.payload: Payload = {}
        """The reply as the provider sent it, unless it was streamed."""
        self.features: dict[Feature, str] = {}
        """The features that this try uses, each with the name under which a refusal is kept."""
        self._refused = refused

    @staticmethod
    @abstractmethod
    def client(model: str, url: str, http: httpx2.AsyncClient) -> Client:
        """The framework's client for this API, on the provider's SDK, which must not retry."""

    @abstractmethod
    def options(self) -> dict[str, Any]:
        """The agent's configuration, as this API's client takes it."""

    @abstractmethod
    def normalize_response(self, payload: Payload) -> Payload | None:
        """Note `finish`, and return what the SDK should read. None leaves an event out."""

    def as_event(self, payload: Payload) -> Payload:
        """A whole reply as the only event of a stream."""
        return payload

    def takes(self, format: dict[str, Any]) -> bool:
        """Whether this API keeps the meaning of a response format."""
        return True

    def restore_dropped_fields(self, response: ChatResponse[Any]) -> None:
        """Add to the response what the framework's client drops."""

    def identify(self, *ids: str | None) -> None:
        """Log the first id that the provider gave the request."""
        if id := next(filter(None, ids), None):
            self.entry.setdefault("request_id", id)

    def uses(self, feature: Feature, detail: str = "") -> bool:
        """Whether to use a feature, which we do until the server has refused it."""
        if feature + detail not in self._refused:
            self.features[feature] = feature + detail
        return feature in self.features

    async def send(self, client: Client) -> ChatResponse[Any]:
        """A response with one message, or a Failure."""
        token = current_exchange.set(self)
        try:
            response = await self._receive(client, self._shared_options() | self.options())
        except Exception as error:
            raise self._failure(error) from None
        finally:
            current_exchange.reset(token)
        if len(response.messages) != 1:
            contents = [content for each in response.messages for content in each.contents]
            response.messages = [Message("assistant", contents)]
        self.restore_dropped_fields(response)
        return response

    def _shared_options(self) -> dict[str, Any]:
        request, options = self.request, dict[str, Any]()
        if request.tools and request.may_call:
            options |= {"tools": list(request.tools), "tool_choice": "auto"}
        told, format = [request.instructions, request.format_instruction], request.response_format
        if format and self.takes(format) and self.uses("format", encode(format).decode()):
            options["response_format"] = format
            if self.endpoint.shows_format:
                told.pop()  # The schema would be paid for twice.
        return options | present(instructions="\n".join(filter(None, told)) or None)

    async def _receive(self, client: Client, options: Any) -> ChatResponse[Any]:
        messages, on_text = self.request.messages, self.request.on_text
        if not on_text:
            return await client.get_response(messages, options=options)
        updates = []
        async with client.get_response(messages, stream=True, options=options) as stream:
            try:
                async for update in stream:
                    updates.append(update)
                    on_text(update.text)
            except ResponseInvalidatedException:
                # A reply that was cut off inside a tool call still has its usage to report.
                if not self.finish:
                    raise
        if not self.finish:
            self.entry["error"] = "the stream ended without a finish reason"
            raise Retryable("The provider stopped before the reply was whole.")
        return ChatResponse.from_updates(updates)

    def _failure(self, error: Exception) -> Failure:
        """The SDK and the framework each wrap what the transport raised."""
        cause: BaseException | None = error
        while cause and not isinstance(cause, Failure):
            cause = cause.__cause__
        if isinstance(cause, Failure):
            return cause
        self.entry.update(error=repr(error), exc_info=error)
        if isinstance(error, ResponseInvalidatedException):
            return Retryable("The provider stopped before the reply was whole.")
        return Unexplained("The provider's client failed on the request or its reply.")


current_exchange: ContextVar[Exchange] = ContextVar("current_exchange")
"""Carries the exchange through the framework and the SDK, to the transport."""


def present(**options: Any) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value is not None}

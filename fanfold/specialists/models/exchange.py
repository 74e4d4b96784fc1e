"""One try of one request, through one of the framework's clients. Each API has a subclass."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from contextvars import ContextVar
from functools import lru_cache
from typing import Any

import httpx2
from agent_framework import BaseChatClient, ChatResponse, Message
from agent_framework.exceptions import ResponseInvalidatedException

from fanfold.errors import Failure
from fanfold.specialists.models.formats import Dialect, enforceable
from fanfold.specialists.models.provider_errors import Feature, Retryable, Unexplained
from fanfold.specialists.models.providers import Endpoint
from fanfold.specialists.models.request import Marks, Payload, Reply, Request
from fanfold.values import decode, encode

Client = BaseChatClient[Any]

NO_KEY = "set-by-the-transport"
"""Given to each SDK, so that it does not look for a key of its own."""
WORTH_A_BLOCK = 200
"""Characters."""
HOUR_WRITES = "hour_cache_writes"
"""The count of the tokens that were cached for an hour, which costs more."""

log_entry: ContextVar[dict[str, Any]] = ContextVar("log_entry")
"""What the log is to say of the try that is under way."""


class Exchange(ABC):
    dialect: Dialect | None = None
    """The schemas that this API enforces, if it does not take them as they are."""

    def __init__(self, request: Request, endpoint: Endpoint) -> None:
        self.request = request
        self.endpoint = endpoint
        self.entry = log_entry.get()
        self.finish: str | None = None
        self.offline: Callable[[bytes], Payload] | None = None
        """It answers in the server's place, for a request that travels in a batch."""
        self.tier = ""
        self.may_cut_prompt = False
        self.payload: Payload = {}
        self.features: dict[Feature, str] = {}
        """The features that this try uses, each with the name under which a refusal is kept."""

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

    def mark(self, body: Payload, marks: Marks) -> None:
        """Put the marks for the provider's cache into a request's body."""
        raise NotImplementedError

    def body(self, content: bytes) -> bytes:
        """What is sent in place of the SDK's body. The framework cannot set every mark."""
        if not (self.request.marks and self.uses("marks")):
            return content
        self.mark(body := decode(content), self.request.marks)
        return encode(body)

    def format(self, written: Payload) -> Payload | None:
        """The response format to send. None if this API would change its meaning."""
        named = written["json_schema"]
        if not (self.dialect and (schema := _enforceable(encode(named["schema"]), self.dialect))):
            return written | {"json_schema": named | {"strict": False}}
        return written | {"json_schema": named | {"schema": decode(schema), "strict": True}}

    def restore_dropped_fields(self, response: ChatResponse[Any]) -> None:  # noqa: B027
        """Add to the response what the framework's client drops."""

    @property
    def shared_words(self) -> str:
        """Those that are worth a block of their own. It ends between two words."""
        shared = self.request.prompt.shared if self.request.prompt else ""
        words = shared[: max(map(shared.rfind, "\n ")) + 1].rstrip()
        return words if len(words) >= WORTH_A_BLOCK else ""

    def identify(self, *ids: str | None) -> None:
        """Log the first id that the provider gave the request."""
        if id := next(filter(None, ids), None):
            self.entry.setdefault("request_id", id)

    def uses(self, feature: Feature, detail: str = "") -> bool:
        """Whether to use a feature, which we do until the server has refused it."""
        if feature + detail not in self.request.without:
            self.features[feature] = feature + detail
        return feature in self.features

    async def send(self, client: Client) -> Reply:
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
        return Reply(
            response.messages[0],
            (self.finish or "stop").lower(),
            response.usage_details,
            self.tier.lower(),
            payload=self.payload,
            may_cut_prompt=self.may_cut_prompt,
        )

    def _shared_options(self) -> dict[str, Any]:
        request, options = self.request, dict[str, Any]()
        if request.tools and request.may_call:
            options |= {"tools": list(request.tools), "tool_choice": "auto"}
        told, format = [request.instructions, request.format_instruction], request.response_format
        if (
            format
            and (format := self.format(format))
            and self.uses("format", encode(format).decode())
        ):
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


def in_two(text: str, shared: str, kind: str, mark: Payload) -> list[Payload]:
    """A text as blocks of this kind, with the mark after its shared words."""
    # Anthropic refuses a block that is blank.
    if not (rest := text[len(shared) :]).strip():
        return [{"type": kind, "text": text, **mark}]
    return [{"type": kind, "text": shared, **mark}, {"type": kind, "text": rest}]


@lru_cache(maxsize=64)  # Every item of a map has the same schema.
def _enforceable(schema: bytes, dialect: Dialect) -> bytes | None:
    found = enforceable(decode(schema), dialect)
    return encode(found) if found else None

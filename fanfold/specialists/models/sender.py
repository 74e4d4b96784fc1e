"""What the wrappers wrap: one try of a request, on whichever API the model's server speaks."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cached_property
from importlib import import_module

from agent_framework import Message

from fanfold.errors import Failure
from fanfold.policy.plan import Schema
from fanfold.specialists.catalog import Model
from fanfold.specialists.models.exchange import Client, Exchange, log_entry
from fanfold.specialists.models.formats import enforceable
from fanfold.specialists.models.provider_errors import Unexplained, Unsupported, not_found
from fanfold.specialists.models.providers import Endpoint
from fanfold.specialists.models.request import Payload, Reply, Request
from fanfold.specialists.models.transport import Transport
from fanfold.specialists.turn import Turn
from fanfold.values import decode

_APIS = {
    "chat": ("openai_apis", "ChatCompletions"),
    "responses": ("openai_apis", "Responses"),
    "anthropic": ("anthropic_api", "Messages"),
    "gemini": ("gemini_api", "GenerateContent"),
}
"""Each is imported when a model uses it, because an SDK is slow to import and may be absent."""


class Sender:
    def __init__(self, model: Model, endpoint: Endpoint, env: Mapping[str, str]) -> None:
        self.model = model
        self.endpoint = endpoint
        self.transport = Transport(endpoint, env)

    @property
    def has_reached(self) -> bool:
        return self.transport.reached

    @cached_property
    def _apis(self) -> list[tuple[type[Exchange], Client]]:
        """A run whose replies are all reused never imports the SDK."""
        apis = []
        for api, url in self.endpoint.apis.items():
            module, name = _APIS[api]
            kind: type[Exchange] = getattr(import_module(f"{__package__}.{module}"), name)
            apis.append((kind, kind.client(self.model.name, url, self.transport)))
        return apis

    async def __call__(self, request: Request, turn: Turn) -> Reply:
        return await self._exchange(request, None)

    def enforces(self, schema: Schema) -> bool:
        dialect = self._apis[0][0].dialect
        return not dialect or bool(enforceable(schema, dialect))

    async def render(self, request: Request) -> Payload:
        """The body that would be sent."""
        bodies = []

        def stop(body: bytes) -> Payload:
            bodies.append(body)
            raise Unexplained("The request was only to be written out.")

        token = log_entry.set({})
        try:
            await self._exchange(request, stop)
        except Failure:
            if not bodies:
                raise
        finally:
            log_entry.reset(token)
        body: Payload = decode(bodies[0])
        return body

    async def read(self, payload: Payload, request: Request, turn: Turn) -> Reply:
        """The reply that a payload is, which came some other way."""
        # The framework's clients refuse a request without a message.
        asked = replace(request, messages=[Message("user", ["."])])
        return await self._exchange(asked, lambda _: payload)

    async def _exchange(
        self, request: Request, offline: Callable[[bytes], Payload] | None
    ) -> Reply:
        kind, client = self._apis[-1 if "api" in request.without else 0]
        exchange = kind(request, self.endpoint)
        exchange.offline = offline
        if len(self._apis) > 1:
            exchange.uses("api")
        try:
            return await exchange.send(client)
        except Unsupported as refusal:
            refusal.used_as = exchange.features.get(refusal.feature)
            if refusal.feature == "api" and not refusal.used_as:
                raise not_found(refusal.answered) from None
            raise

    async def close(self) -> None:
        await self.transport.aclose()

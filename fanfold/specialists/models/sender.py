"""What the wrappers wrap: one try of a request, on whichever API the model's server speaks."""

from collections.abc import Mapping
from functools import cached_property
from importlib import import_module

from fanfold.specialists.catalog import Model
from fanfold.specialists.models.exchange import Client, Exchange
from fanfold.specialists.models.provider_errors import Unsupported, not_found
from fanfold.specialists.models.providers import Endpoint
from fanfold.specialists.models.request import Reply, Request
from fanfold.specialists.models.transport import Transport
from fanfold.specialists.turn import Turn

_APIS = {
    "chat": ("openai_apis", "ChatCompletions"),
    "responses": ("openai_apis", "Responses"),
    "anthropic": ("anthropic_api", "Messages"),
    "gemini": ("gemini_api", "GenerateContent"),
}
"""Each is imported when a model uses it, because an SDK is slow to import and may be absent."""


class Sender:
    def __init__(self, model: Model, endpoint: Endpoint, env: Mapping[str, str]) -> None:
        self._model = model
        self._endpoint = endpoint
        self._transport = Transport(endpoint, env)

    @property
    def has_reached(self) -> bool:
        return self._transport.reached

    @cached_property
    def _apis(self) -> list[tuple[type[Exchange], Client]]:
        """A run whose replies are all reused never imports the SDK."""
        apis = []
        for api, url in self._endpoint.apis.items():
            module, name = _APIS[api]
            kind: type[Exchange] = getattr(import_module(f"{__package__}.{module}"), name)
            apis.append((kind, kind.client(self._model.name, url, self._transport)))
        return apis

    async def __call__(self, request: Request, turn: Turn) -> Reply:
        kind, client = self._apis[-1 if "api" in request.without else 0]
        exchange = kind(request, self._endpoint)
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
        await self._transport.aclose()

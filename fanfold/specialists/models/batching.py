"""A model's requests as the lines of a batch, and the lines that come back as its replies."""

from dataclasses import replace
from functools import cached_property, partial

from fanfold.specialists.catalog import Configuration
from fanfold.specialists.models.batch_apis import BatchApi
from fanfold.specialists.models.batch_apis.anthropic import AnthropicBatches
from fanfold.specialists.models.batch_apis.openai import OpenAiBatches
from fanfold.specialists.models.model_client import ModelClient
from fanfold.specialists.models.request import Payload, Reply, Request, wrap
from fanfold.specialists.models.wrappers.answers import whole_answer
from fanfold.specialists.turn import Clock, Quote, Turn
from fanfold.usage import Usage


class Batching:
    def __init__(self, client: ModelClient) -> None:
        self._client = client

    @cached_property
    def api(self) -> BatchApi:
        sender = self._client.sender
        if sender.endpoint.provider == "anthropic":
            return AnthropicBatches(sender.endpoint, sender.transport)
        return OpenAiBatches(sender.model, sender.endpoint, sender.transport)

    def quote(self, request: Request) -> Quote:
        return self._client.budget.quote(replace(request, economy="batch"))

    async def line(self, id: str, request: Request, cap: int) -> bytes:
        """`cap` is the most tokens that the reply may have."""
        settings = replace(request.configuration, max_output_tokens=cap)
        marked = self._client.cache.marked(replace(request, configuration=settings))
        body = await self._client.sender.render(marked)
        left_out = ("stream", "service_tier")
        return self.api.line(id, {name: v for name, v in body.items() if name not in left_out})

    async def reply(self, payload: Payload, usage: Usage) -> Reply:
        """Raises Failure as a live request would. `usage` grows in either case."""
        client = self._client
        read = wrap(partial(client.sender.read, payload), whole_answer, client.meter)
        return await read(Request([], Configuration(), economy="batch"), Turn(usage, "", Clock(0)))

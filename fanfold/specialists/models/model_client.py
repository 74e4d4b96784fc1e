"""One model, whatever its provider. Every request that an agent makes passes through here.

All of this sits below the framework's tool loop, so a retry never repeats a tool call.
"""

from collections.abc import Callable, Mapping

from fanfold.specialists.catalog import Model
from fanfold.specialists.models.limiter import Limiter, limits_of
from fanfold.specialists.models.prices import Prices
from fanfold.specialists.models.providers import Endpoint
from fanfold.specialists.models.request import Send, wrap
from fanfold.specialists.models.sender import Sender
from fanfold.specialists.models.shared_limiter import Leases, SharedLimiter
from fanfold.specialists.models.wrappers.answers import whole_answer
from fanfold.specialists.models.wrappers.budget import BudgetCap
from fanfold.specialists.models.wrappers.cut_prompts import whole_prompt
from fanfold.specialists.models.wrappers.fallbacks import Fallbacks
from fanfold.specialists.models.wrappers.flex import Flex
from fanfold.specialists.models.wrappers.meter import Meter
from fanfold.specialists.models.wrappers.packing import Packer
from fanfold.specialists.models.wrappers.prompt_cache import PromptCache
from fanfold.specialists.models.wrappers.rate_limit import RateLimit
from fanfold.specialists.models.wrappers.retries import Retries
from fanfold.specialists.models.wrappers.reuse import Reuse
from fanfold.specialists.models.wrappers.speech import spoken_once
from fanfold.specialists.models.wrappers.stalls import StallWatch
from fanfold.specialists.models.wrappers.transcript import Transcriber


class ModelClient:
    def __init__(
        self,
        model: Model,
        endpoint: Endpoint,
        env: Mapping[str, str],
        leases: Callable[[], Leases] | None,
    ) -> None:
        self._serves = model, endpoint
        self._limiter = (
            SharedLimiter(model, leases) if leases and limits_of(model) else Limiter(model)
        )
        self.sender = sender = Sender(model, endpoint, env)
        self.prices = prices = Prices(model, env)
        self.reuse = Reuse(model, endpoint)
        self.cache = PromptCache(prices, endpoint)
        self.budget = BudgetCap(prices, endpoint.default_cap)
        self.meter = Meter(prices, endpoint.provider)
        self._retries = Retries(model.name, lambda: sender.has_reached)
        self._transcriber = transcriber = Transcriber(model.name, endpoint)
        self._paying = (
            self.budget,
            RateLimit(self._limiter, model),
            self.meter,
            StallWatch(self._limiter),
        )
        self.send = wrap(
            sender,
            transcriber.reused,
            self.reuse,
            Packer(),
            whole_answer,
            whole_prompt,
            transcriber.bought,
            Fallbacks(),
            self._retries,
            spoken_once,
            Flex(prices),
            self.cache,
            *self._paying,
        )
        """It gives the model's whole answer or its tool calls. The turn's usage pays for it."""
        self.once = wrap(sender, self.meter)
        """One try of a request, as it is."""

    def through(self, own_client: Send) -> Send:
        """The app's own client, within this model's limits and the run's budgets."""
        return wrap(own_client, self._transcriber.bought, self._retries, *self._paying)

    def serves(self, model: Model, endpoint: Endpoint) -> bool:
        return (model, endpoint) == self._serves

    async def close(self) -> None:
        await self._limiter.close()
        await self.sender.close()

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
from fanfold.specialists.models.wrappers.meter import Meter
from fanfold.specialists.models.wrappers.rate_limit import RateLimit
from fanfold.specialists.models.wrappers.retries import Retries
from fanfold.specialists.models.wrappers.reuse import Reuse
from fanfold.specialists.models.wrappers.speech import spoken_once
from fanfold.specialists.models.wrappers.stalls import StallWatch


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
        self._sender = sender = Sender(model, endpoint, env)
        prices = Prices(model, env)
        self._buying = (
            Retries(model.name, lambda: sender.has_reached),
            spoken_once,
            BudgetCap(prices, endpoint.default_cap),
            RateLimit(self._limiter, model),
            Meter(prices, endpoint.provider),
            StallWatch(self._limiter),
        )
        self.send = wrap(
            sender, Reuse(model, endpoint), whole_answer, whole_prompt, Fallbacks(), *self._buying
        )
        """It gives the model's whole answer or its tool calls. The turn's usage pays for it."""

    def through(self, own_client: Send) -> Send:
        """The app's own client, within this model's limits and the run's budgets."""
        return wrap(own_client, *self._buying)

    def serves(self, model: Model, endpoint: Endpoint) -> bool:
        return (model, endpoint) == self._serves

    async def close(self) -> None:
        await self._limiter.close()
        await self._sender.close()

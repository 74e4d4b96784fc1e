"""What a model costs and how much it can read, from `models:` or else from genai-prices.

Its table is not opened until a figure is needed. Importing it takes 20 ms, or ten times as long
where Python has no compiled copy of it.
"""

import time
from collections.abc import Mapping
from contextlib import suppress
from datetime import UTC, datetime
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

from fanfold.specialists.catalog import Model
from fanfold.specialists.models import providers

if TYPE_CHECKING:
    from genai_prices.types import ModelInfo

MILLION = 1e6


def unknown(model: str) -> str:
    return (
        f"max_cost cannot be kept, because the price of {model!r} is unknown; give its "
        "input_price and output_price under `models:` in agents.config.yaml"
    )


class Rates(NamedTuple):
    """US dollars for one token of each kind, and for the request itself."""

    input: float
    output: float
    cache_read: float
    cache_write: float
    cache_write_1h: float
    request: float = 0

    def cost(self, read: int, wrote: int, cached: int, stored: int, for_an_hour: int = 0) -> float:
        """`cached` and `stored` are the parts of `read` that came from the cache and went to it."""
        cached = min(cached, read)
        stored = min(stored, read - cached)
        prompt = (read - cached - stored) * self.input
        prompt += cached * self.cache_read + stored * self.cache_write
        prompt += min(for_an_hour, stored) * (self.cache_write_1h - self.cache_write)
        return prompt + wrote * self.output + self.request


class Prices:
    def __init__(self, model: Model, env: Mapping[str, str]) -> None:
        self.model = model
        self._env = env
        self._minute = 0
        self._tiers: dict[str, list[tuple[int, Rates]]] = {}

    @property
    def window(self) -> int | None:
        return self._listing.context_window if self._listing else None

    @property
    def is_openais(self) -> bool:
        """Whether it is one of OpenAI's models, at OpenAI or at Azure."""
        return bool(self._listing and self._listing.id.startswith("gpt-") and self._vendor)

    @cached_property
    def economy(self) -> str:
        """How the model is had at half price: `flex`, `batch`, or not at all."""
        if self.model.economy:
            return self.model.economy
        # Azure takes batches only at a deployment of their own, which an entry must name.
        tiers = ("flex", "batch") if self._vendor in ("openai", "anthropic") else ("flex",)
        listed = self.model.input_price is None and self.rates(0)
        return next((each for each in tiers if listed and self.rates(0, each) != listed), "")

    def rates(self, input_tokens: int, service: str = "") -> Rates | None:
        """None if the price is unknown. Some providers charge more for all of a long request."""
        # Prices change with the date and the hour. The library's own calculation would follow
        # that too, but it adds a twentieth to the CPU time of each request.
        if (minute := int(time.time() / 60)) != self._minute:
            self._minute, self._tiers = minute, {}
        if service not in self._tiers:
            self._tiers[service] = self._look_up(service)
        return next((rates for above, rates in self._tiers[service] if input_tokens > above), None)

    def _look_up(self, service: str) -> list[tuple[int, Rates]]:
        """The rates above each number of input tokens, from the largest number down."""
        model = self.model
        own = {
            "input_mtok": model.input_price,
            "output_mtok": model.output_price,
            "cache_read_mtok": model.cached_input_price,
        }
        if service and service == model.economy:
            own = {name: price and price / 2 for name, price in own.items()}
        listed = {}
        if None in (model.input_price, model.output_price) and self._listing:
            listed = vars(self._listing.get_prices(datetime.now(UTC), self._context(service)))
        if model.input_price is not None:
            # The list's discount for cached tokens applies to its own input price only.
            listed = {"output_mtok": listed.get("output_mtok")}
        prices = {
            name: price for name, price in (*listed.items(), *own.items()) if price is not None
        }
        if not {"input_mtok", "output_mtok"} <= prices.keys():
            return []

        def rate(name: str, above: int) -> float:
            price = prices.get(name, prices.get(name.replace("_1h", ""), prices["input_mtok"]))
            if tiers := [tier for tier in getattr(price, "tiers", ()) if tier.start <= above]:
                price = tiers[-1].price
            return float(getattr(price, "base", price)) / MILLION

        names = (
            "input_mtok",
            "output_mtok",
            "cache_read_mtok",
            "cache_write_mtok",
            "cache_write_1h_mtok",
        )
        fee = float(prices.get("requests_kcount", 0)) / 1000
        steps = {tier.start for price in prices.values() for tier in getattr(price, "tiers", ())}
        return [
            (above, Rates._make([*(rate(name, above) for name in names), fee]))
            for above in sorted({-1, *steps}, reverse=True)
        ]

    def _context(self, service: str) -> dict[str, Any]:
        # Google's flex tier has its batch prices, and the table lists only those.
        if service == "batch" or (service, self._vendor) == ("flex", "google"):
            return {"processing": "batch"}
        return {"speed" if service == "fast" else "service_tier": service} if service else {}

    @cached_property
    def _vendor(self) -> str | None:
        return providers.seller(self.model, self._env).vendor

    @cached_property
    def _listing(self) -> "ModelInfo | None":
        url, vendor = providers.seller(self.model, self._env)
        if not (vendor or url.startswith("https:")):
            return None
        # This is the table that came with the library, even if the program has it fetch newer ones.
        from genai_prices.data import providers as table
        from genai_prices.data_snapshot import DataSnapshot

        snapshot = DataSnapshot(table, from_auto_update=False)
        for id, at in ((None, url), (vendor, None)):
            with suppress(LookupError):
                seller = snapshot.find_provider(None, id, at)
                return seller.find_model(self.model.name.lower(), all_providers=table)
        return None

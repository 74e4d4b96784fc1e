"""Costs and windows come with no configuration, and one that is not known is not made up."""

import genai_prices
import pytest
from genai_prices.data import providers

from fanfold.specialists.catalog import Model
from fanfold.specialists.models.prices import Prices
from tests.specialists.wire import APIS, Anthropic

KEY = {"OPENAI_API_KEY": "a-key"}
LOCAL = "http://127.0.0.1:8000/v1"


def cost(name="gpt-4o-mini", env=KEY, tokens=(1000, 100, 400, 0), tier="", **entry):
    prices = Prices(Model(name, name, **entry), env)
    rates = prices.rates(tokens[0], tier)
    return rates and rates.cost(*tokens)


def listed(name, vendor="openai", tokens=(1000, 100, 400, 0), **context):
    names = ("input_tokens", "output_tokens", "cache_read_tokens", "cache_write_tokens")
    usage = genai_prices.Usage(**dict(zip(names, tokens, strict=True)))
    price = genai_prices.calc_price(usage, name, provider_id=vendor, price_context=context)
    return pytest.approx(float(price.total_price))


@pytest.mark.parametrize("tokens", [(1000, 100, 400, 200), (200_000, 9, 0, 0), (300_000, 9, 7, 5)])
@pytest.mark.parametrize(
    ("vendor", "provider"), [("openai",) * 2, ("anthropic",) * 2, ("google", "gemini")]
)
def test_our_arithmetic_agrees_with_the_librarys_on_every_model(vendor, provider, tokens):
    names = [model.id for model in next(each for each in providers if each.id == vendor).models]
    costs = {name: cost(name, {}, tokens, provider=provider) for name in names}
    known = {name: ours for name, ours in costs.items() if ours is not None}
    assert len(known) > len(names) / 2
    assert known == {name: listed(name, vendor, tokens) for name in known}


def test_a_service_tier_has_its_own_price():
    flex = cost("gpt-6-luna", tier="flex")
    assert flex == listed("gpt-6-luna", service_tier="flex") != cost("gpt-6-luna")


def test_an_entrys_prices_override_the_list():
    assert cost(input_price=1, output_price=10) == pytest.approx(0.002)
    assert cost(input_price=1, output_price=10, cached_input_price=0) == pytest.approx(0.0016)
    assert cost(input_price=0, output_price=0) == 0
    assert cost(output_price=0) == listed("gpt-4o-mini", tokens=(1000, 0, 400, 0))
    assert cost("unlisted", input_price=1) is None


def test_a_price_belongs_to_whoever_serves_the_model():
    assert cost(base_url=LOCAL) is None
    assert cost(base_url="https://example.com/v1", api_key_env="OWN_KEY") is None
    assert cost(env={"OPENAI_BASE_URL": LOCAL}) is None
    assert cost(env=KEY | {"OPENAI_BASE_URL": LOCAL}) == listed("gpt-4o-mini")
    groq = "openai/gpt-oss-120b"
    assert cost(groq, KEY | {"OPENAI_BASE_URL": "https://api.groq.com/v1"}) == listed(groq, "groq")
    assert cost(env=KEY | {"OPENAI_BASE_URL": "https://api.groq.com/v1"}) is None
    assert cost(env={"AZURE_OPENAI_ENDPOINT": LOCAL}) == listed("gpt-4o-mini", "azure")


@pytest.mark.parametrize("api", APIS)
async def test_each_apis_cached_tokens_have_their_own_price(served, api):
    entry = {"input_price": 1e6, "cached_input_price": 1e4, "output_price": 0}
    app, _ = served(api, api.says("ok", False), entry=entry)
    await app.ask()
    assert app.usage.cost == pytest.approx(40 + 0.6)


async def test_writing_to_the_cache_has_its_own_price_too(served):
    entry = {"model": "claude-sonnet-4-5", "api_key_env": "ANTHROPIC_API_KEY"}
    env = {"ANTHROPIC_API_KEY": "a-key"}
    app, _ = served(Anthropic, Anthropic.says("ok", False), entry=entry, env=lambda _: env)
    await app.ask()
    assert app.usage.cost == listed("claude-sonnet-4-5", "anthropic", (100, 30, 60, 10))

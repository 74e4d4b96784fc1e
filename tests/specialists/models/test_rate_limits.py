import asyncio
import time
from collections import Counter

import pytest

from fanfold import limits
from fanfold.testing import Error
from tests.support import until


def configured(**settings):
    return {"agents.config.yaml": f"model: m\nmodels: {{m: {settings}}}"}


def takes(at_once, seconds, headers=None):
    serving = 0

    async def script(_):
        nonlocal serving
        if serving >= at_once:
            return Error(429, headers=headers or {})
        serving += 1
        await asyncio.sleep(seconds)
        serving -= 1
        return "done"

    return script


async def offer(app, items, at_once):
    slots = asyncio.Semaphore(at_once)

    async def one(item):
        async with slots:
            return await app.ask(str(item))

    return await asyncio.gather(*map(one, range(items)))


@pytest.mark.parametrize("headers", [None, {"retry-after-ms": "200"}])
async def test_a_providers_concurrency_is_found_without_configuration(rig, headers):
    app = rig(takes(8, 0.02, headers))
    assert len(await offer(app, 400, 32)) == 400
    assert (app.model.count - 400) / app.model.count < 0.15


async def test_a_refused_request_waits_for_retry_after_and_that_is_not_on_its_clock(rig):
    app = rig(takes(2, 0.05, {"retry-after": "1"}), keys="timeout: 0.8")
    assert len(await offer(app, 6, 6)) == 6
    last = {}
    for request in app.model.requests:
        assert request.started - last.get(request.prompt, 0) >= 0.99
        last[request.prompt] = request.started
    assert max(entry["seconds"] for entry in app.logged("wait_ended")) >= 0.99


async def test_one_refusal_holds_back_other_runs_too(rig):
    app = rig(lambda r: Error(429, headers={"retry-after": "0.4"}) if r.number == 1 else "done")
    first = asyncio.create_task(app.ask(requester="a"))
    while not app.logs:
        await asyncio.sleep(0.005)
    await asyncio.gather(first, app.ask(requester="b"))
    refused, *later = app.model.requests
    assert all(request.started - refused.started >= 0.39 for request in later)


async def test_a_token_rate_lowers_concurrency_by_itself(rig):
    spent = Counter()

    async def script(request):
        window, into = divmod(request.started, 0.2)
        if spent[window] >= 10:
            return Error(429, headers={"retry-after-ms": str(1000 * (0.2 - into))})
        spent[window] += 1
        await asyncio.sleep(0.01)
        return "done"

    app = rig(script)
    assert len(await offer(app, 40, 32)) == 40
    # Without the limiter, each of the four windows would be offered all that is left.
    assert app.model.count < 40 + 32 + 32


async def test_the_limit_recovers_after_a_spell_of_refusals(rig):
    app = rig(lambda r: Error(429) if r.number <= 3 else asyncio.sleep(0.02, "done"))
    await app.ask()
    await offer(app, 60, 32)
    app.model.script = lambda _: until(lambda: app.model.peak > 16 and "done")
    await offer(app, 32, 32)
    assert app.model.peak > 16


async def test_runs_together_stay_within_a_configured_rate(rig):
    app = rig(files=configured(requests_per_minute=3000))
    app.runner.require(["analyst"])
    started = time.monotonic()
    await asyncio.gather(*(app.ask(requester=requester) for requester in "abc" * 6))
    for before, request in enumerate(app.model.requests):
        assert request.started - started >= before / 50


async def test_a_configured_token_rate_holds_back_what_would_pass_it(rig):
    app = rig(files=configured(tokens_per_minute=2500))
    for _ in range(2):
        await app.ask("word" * 1000)
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(app.ask("word" * 1000), 0.2)
    await app.ask("small")
    assert app.model.count == 3


async def test_a_big_run_does_not_starve_a_chat(rig):
    app = rig(files=configured(max_concurrency=1))
    await asyncio.gather(*(app.ask("item") for _ in range(20)), app.ask("chat", requester="chat"))
    assert [request.prompt for request in app.model.requests].index("chat") <= 2
    assert app.model.peak == 1


async def test_cancelled_calls_give_their_places_back(rig):
    app = rig(
        lambda request: asyncio.sleep(60 if request.prompt == "hang" else 0, "done"),
        files=configured(max_concurrency=2),
    )
    hung = asyncio.gather(*(app.ask("hang") for _ in range(5)), return_exceptions=True)
    while app.model.count < 2:
        await asyncio.sleep(0.005)
    hung.cancel()
    assert len(await asyncio.wait_for(offer(app, 4, 4), 10)) == 4


@pytest.mark.parametrize("headers", [{}, {"retry-after": "0.2"}, {"retry-after": "86400"}])
async def test_a_provider_that_keeps_refusing_suspends_every_caller(rig, monkeypatch, headers):
    monkeypatch.setattr(limits, "THROTTLED_SECONDS", 0.25)
    app = rig(lambda _: Error(429, headers=headers))
    failures = await asyncio.gather(*(app.failure() for _ in range(10)))
    assert {(each.code, each.severity) for each in failures} == {("provider_throttled", "suspend")}
    app.model.script = lambda _: "done"
    assert (await app.ask())["text"] == "done"

"""A request is priced by the tier that served it, and a full flex tier is never an item's fault."""

import asyncio

import pytest

from tests.costs.jobs import JOB, agrees_with_the_bill, label, labels

ROWS = list(range(6))
FULL = 429, {"error": {"message": "Resource unavailable.", "code": "resource_unavailable"}}


@pytest.fixture(autouse=True)
def short_waits(monkeypatch):
    monkeypatch.setattr("fanfold.specialists.models.wrappers.flex.FIRST_PAUSE", 0.01)


def tiers(vendor):
    return [body.get("service_tier") for body in vendor.bodies]


@pytest.mark.parametrize("provider", ["azure_openai", "openai"])
async def test_economy_is_flex_by_default_and_loses_no_reuse(open_app, vendor, provider):
    app = await open_app(provider)
    status = await app.run(JOB, ROWS, economy=True)
    assert (tiers(vendor), agrees_with_the_bill(status, vendor)) == (["flex"] * 6, True)
    assert (labels(await app.run(JOB, ROWS)), vendor.count) == (ROWS, 6)


async def test_the_owner_may_choose_economy_and_a_run_may_decline(open_app, vendor):
    app = await open_app(economy="true")
    await app.run(JOB, [1])
    await app.run(JOB, [2], economy=False)
    assert tiers(vendor) == ["flex", None]


async def test_a_tier_among_the_options_loses_no_reuse(open_app, vendor):
    for keys in ("agent_configuration: {options: {service_tier: flex}}", ""):
        await (app := await open_app(keys=keys)).run(JOB, ROWS)
        await app.close()
    assert tiers(vendor) == ["flex"] * 6


async def test_a_full_tier_is_waited_out(open_app, vendor):
    vendor.refuse = lambda _: vendor.count < 8 and FULL
    status = await (await open_app()).run(JOB, ROWS, economy=True)
    assert (labels(status), set(tiers(vendor))) == (ROWS, {"flex"})


async def test_a_tier_that_stays_full_gives_way_to_the_ordinary_price(
    open_app, vendor, monkeypatch
):
    monkeypatch.setattr("fanfold.limits.FLEX_FULL_SECONDS", 0.2)
    vendor.refuse = lambda body: "service_tier" in body and FULL
    status = await (await open_app()).run(JOB, ROWS, economy=True)
    assert (labels(status), agrees_with_the_bill(status, vendor)) == (ROWS, True)


async def test_a_tier_that_the_author_named_never_does(open_app, vendor, monkeypatch):
    monkeypatch.setattr("fanfold.limits.FLEX_SECONDS", 0.5)
    vendor.refuse = lambda _: FULL
    app = await open_app(keys="agent_configuration: {options: {service_tier: flex}}", rubric="Go.")
    status = await app.run(JOB, ROWS)
    assert (status["runtime_status"], status["counts"]["failed"]) == ("Suspended", 0)
    assert set(tiers(vendor)) == {"flex"}


async def test_a_slow_tier_is_not_the_agents_timeout(open_app, vendor):
    async def slowly(request):
        await asyncio.sleep(1.5)
        return label(request)

    vendor.script = slowly
    status = await (await open_app(keys="timeout: 1")).run(JOB, [1], economy=True)
    assert (labels(status), vendor.count) == ([1], 1)


async def test_a_project_that_forbids_the_tier_is_told_what_to_change(open_app, vendor):
    error = {"message": "Invalid service_tier argument: not allowed.", "param": "service_tier"}
    vendor.refuse = lambda _: (400, {"error": error})
    status = await (await open_app()).run(JOB, ROWS, economy=True)
    assert (status["runtime_status"], vendor.bill.dollars) == ("Failed", 0)
    assert "`economy: batch`" in status["error"]["message"]


async def test_a_projects_own_tier_is_priced_as_served(open_app, vendor):
    vendor.refuse = lambda body: body.update(service_tier="priority")
    status = await (await open_app()).run(JOB, ROWS)
    assert agrees_with_the_bill(status, vendor)

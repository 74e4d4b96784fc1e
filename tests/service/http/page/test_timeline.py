"""The timeline and the inspector name what a node waits for."""

import asyncio
import re
import time

from playwright.async_api import expect

from fanfold.testing import Error
from tests.scripts import holding, reached
from tests.service.http.conftest import Gate
from tests.service.http.page.steps import becomes, open_run
from tests.support import ask, plan, until

EACH = plan(ask("each", "${item}", for_each="${input}"))
TICKETS = [f"ticket {number}" for number in range(120)]


async def test_slow_503s_are_the_providers_while_they_go_on_and_afterwards(page, serve, model):
    recovered = Gate()

    async def script(_):
        if recovered.open:
            return "fine"
        await asyncio.sleep(0.3)
        return Error(503, headers={"retry-after": "1"})

    model.script = script
    site = await serve(max_parallelism=2)
    run = await site.start(EACH, [1, 2, 3, 4, 5])
    await open_run(page, site, f"{run}&tab=timeline&node=each[0]")
    await expect(page.locator(".track .now")).to_have_text("Waiting now: 5 for a failing provider.")
    await expect(page.locator(".track [data-kind=completed]")).to_have_count(0)
    recovered.open = True
    await becomes(page, "completed")
    await expect(page.locator(".track .now")).to_be_hidden()
    summary = page.locator(".track small")
    await expect(summary).to_contain_text("for a failing provider")
    await expect(summary).not_to_contain_text(re.compile("budget|rate limit"))
    for node in ("each[0]", "each[4]"):
        await expect(
            page.locator(f"g[data-node='{node}'] [data-kind=provider]").first
        ).to_be_attached()
    inspector = page.get_by_role("region", name="Node")
    await expect(inspector.locator(".time")).to_contain_text("waiting for a failing provider")
    await expect(inspector.locator(".log")).to_contain_text("wait_ended cause=provider")


async def test_the_timeline_draws_and_names_one_slow_item_among_many(page, site, model):
    model.script, began = holding(held := {"ticket 77"}), time.monotonic()
    run = await site.start(EACH, TICKETS)
    await until(lambda: reached(site.app, run, completed=119))
    # No other item can have taken as long as all of them did.
    await asyncio.sleep(time.monotonic() - began)
    held.clear()
    await site.app.settle(run)
    await open_run(page, site, f"{run}&tab=timeline")
    await expect(page.locator(".slowest")).to_contain_text("Slowest: each[77]")
    await expect(page.locator("g[data-node='each[77]']")).to_have_count(1)


async def test_a_wait_for_slots_that_a_rate_limit_holds_is_put_down_to_that(page, serve):
    config = "model: m\nmodels: {m: {requests_per_minute: 400}}"
    site = await serve({"agents.config.yaml": config}, max_parallelism=2)
    await open_run(page, site, await site.run(EACH, TICKETS[:16]) + "&tab=timeline")
    await expect(page.locator(".track small")).to_contain_text("for the rate limit")

"""What a refusal stops, and what a person is told who answers too late."""

import asyncio

from playwright.async_api import expect

from tests.orchestration.contract.test_approvals import answer, guarded
from tests.scripts import published
from tests.service.http.page.steps import becomes, button, open_run
from tests.support import plan


def form(page, name):
    return page.get_by_role("form", name=f"Request from {name}")


async def test_a_refusal_says_what_it_stops_and_leaves_the_other_approval_open(page, site):
    await open_run(page, site, await site.start(plan(*guarded("a"), *guarded("b"))))
    await button(form(page, "a"), "Refuse").click()
    told = page.locator(".summary").get_by_text("The request from").locator("..")
    stopped = "The request from a was refused, which stops send_a."
    await expect(told).to_have_text(f"{stopped}The rest of the run goes on.")
    await expect(page.get_by_role("link", name="failures")).to_be_hidden()

    await button(form(page, "b"), "Approve").click()
    await becomes(page, "refused")
    await expect(told).to_have_text(f"{stopped}Resume to ask again.")
    assert [each["to"] for each in published(site.app)] == ["b"]


async def test_a_refusal_that_comes_too_late_is_told_what_has_run(page, site):
    run, overtaken = await site.start(plan(*guarded("a"))), asyncio.Event()

    async def delayed(route):
        await overtaken.wait()
        await route.continue_()

    await page.route("**/requests/*", delayed)
    await open_run(page, site, run)
    await button(page, "Refuse").click()
    await answer(site.app, run, "a", {"approved": True})
    await becomes(page, "completed")
    overtaken.set()
    told = page.get_by_role("dialog", name="Your answer came too late")
    await expect(told).to_contain_text("'a' was approved, and 'send_a' has run.")

"""How long a person waits for the page's table and timeline, on large maps."""

import asyncio
import time

import httpx2
from playwright.async_api import async_playwright, expect

from benchmarks.harness import MAP_REDUCE, folder, model, show
from benchmarks.interfaces import KEY, server
from fanfold import App
from tests.service.http.page.conftest import CHROMIUM
from tests.service.http.page.steps import button
from tests.support import call, plan

ITEMS = 100_000
LANES = 20_000
TOOL = """
from fanfold import WorkflowTerminalError, workflow_tool

@workflow_tool
async def triage(args):
    "Fail for one ticket in a thousand."
    if args["id"] % 1000 == 999:
        raise WorkflowTerminalError("unreadable", "")
    return {"urgent": args["id"] % 7 == 0, "summary": f"About {args['text']}"}
"""


async def finished_run(root, env):
    tickets = [{"id": id, "text": f"ticket-{id}. {'Some words. ' * 15}"} for id in range(ITEMS)]
    each = call("triage", "triage", "${item}", for_each="${input}")
    async with App(root, env=env) as app:
        run = await app.start(plan(each | {"execution": {"continue_on_error": True}}), tickets)
        assert (await app.settle(run)).status == "Completed"
    return run


async def browse(url):
    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(executable_path=CHROMIUM)
        page, seconds = await browser.new_page(), {}
        search, view = page.get_by_label("Search the rows"), page.locator(".view")

        async def measure(name, action, shown):
            began = time.perf_counter()
            await action
            await page.wait_for_function(
                "text => document.querySelector('.view')?.textContent.includes(text)", arg=shown
            )
            seconds[name] = time.perf_counter() - began

        await measure("first_page", page.goto(f"{url}&tab=results"), "1 to 50 of 100,000")
        await measure("next_page", view.get_by_text("Next").click(), "51 to 100 of")
        await measure("common_word", search.fill("ticket-1"), "ticket-138.")
        await measure("search_to_the_last_item", search.fill("ticket-99998."), "1 to 1 of 1")
        await search.fill("")
        await expect(view).to_contain_text("1 to 50 of 100,000", timeout=60_000)
        await measure("values_of_a_column", view.get_by_text("Filter").click(), "true 14,272")
        await measure("filter", button(view, "true 14,272").click(), "1 to 50 of 14,272")
        await view.get_by_text("Filter").click()
        await view.get_by_label("Column").select_option("source.text")
        await expect(view).to_contain_text("Rows with other values", timeout=60_000)
        await measure("filter_and_sort", button(view, "Sort descending").click(), "ticket-99995.")
        await measure("sort", button(view, "Remove: urgent is true").click(), "ticket-99998.")
        await measure("sorted_page", view.get_by_text("Next").click(), "51 to 100 of")
        await button(view, "Remove: by text, descending").click()
        await expect(view).to_contain_text("ticket-0.", timeout=60_000)
        await measure("only_failed", view.get_by_label("State").select_option("failed"), "49999")
        await measure("failures", page.get_by_role("link", name="failures").click(), "1 to 50")
        await expect(view).to_contain_text("100 of 100,000")
        await measure("check", page.get_by_role("link", name="check").click(), "None of the")
        await measure("mark", button(view, "Right").click(), "1 of 100,000 rows checked")
        show(f"The table of {ITEMS:,} items, seconds", **seconds)


def results_table():
    with folder({"tools/triage.py": TOOL}) as root, model() as env:
        env |= {"FANFOLD_ADMIN_KEY": KEY}
        run = asyncio.run(finished_run(root, env))
        with server(root, env) as origin:
            asyncio.run(browse(f"{origin}/api/console/#key={KEY}&run={run}"))


async def draw_timeline(url, label):
    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(executable_path=CHROMIUM)
        page, seconds = await browser.new_page(), {}
        # Any other tab's inspector would have the server read the log beforehand.
        await page.goto(f"{url}&tab=plan")
        for name, action in (
            ("first", page.get_by_role("link", name="timeline").click),
            ("reloaded", page.reload),
        ):
            await page.locator(".view").wait_for()
            began = time.perf_counter()
            await action()
            await page.wait_for_function(
                "text => document.querySelector('.track')?.textContent.includes(text)",
                arg=f"{LANES:,} nodes",
            )
            seconds[name] = time.perf_counter() - began
        show(f"The timeline of {LANES:,} items, {label}, seconds", **seconds)


def timeline():
    async def run(root, env):
        async with App(root, env=env) as app:
            return (await app.run(MAP_REDUCE, list(range(LANES))))["workflow_id"]

    limited = {"agents.config.yaml": "model: m\nmodels: {m: {max_concurrency: 2}}"}
    for label, files in (("with no limit", {}), ("that each wait for the model", limited)):
        with folder(files, max_parallelism=64) as root, model() as env:
            env |= {"FANFOLD_ADMIN_KEY": KEY}
            id = asyncio.run(run(root, env))
            with server(root, env) as origin:
                asyncio.run(draw_timeline(f"{origin}/api/console/#key={KEY}&run={id}", label))


def live_timeline():
    async def draw(origin):
        # The last items are slow, so that the run is still going when the page has opened.
        items = [*range(LANES - 1_000), *["sleep=3"] * 1_000]
        headers = {"x-functions-key": KEY}
        async with httpx2.AsyncClient(base_url=f"{origin}/api", headers=headers, timeout=60) as web:
            started = await web.post("/runs", json={"plan": MAP_REDUCE, "input": items})
            id, done = started.json()["workflow_id"], 0
            while done < LANES - 1_000:
                await asyncio.sleep(1)
                done = (await web.get(f"/runs/{id}/progress")).json()["counts"]["completed"]
        await draw_timeline(f"{origin}/api/console/#key={KEY}&run={id}", "while it runs")

    with folder(max_parallelism=64) as root, model() as env:
        env |= {"FANFOLD_ADMIN_KEY": KEY}
        with server(root, env) as origin:
            asyncio.run(draw(origin))


BENCHMARKS = (results_table, timeline, live_timeline)

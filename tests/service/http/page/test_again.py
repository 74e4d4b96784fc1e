"""Cost first, and the same job again next week."""

from playwright.async_api import expect

from tests.scripts import prompts
from tests.service.helpers import coordinates
from tests.service.http.conftest import KEYS, coordinating
from tests.service.http.page.steps import becomes, button, open_chat, open_run, say
from tests.support import ask, plan

EACH = ask("each", "${item.text}", for_each="${input}")


def csv(name, *texts):
    return {"name": name, "mimeType": "text/csv", "buffer": "\n".join(["text", *texts]).encode()}


async def test_a_trials_card_runs_the_whole_plan(page, serve, model):
    site = await serve(env=KEYS | {"FANFOLD_REUSE": "true"})
    model.script = coordinating(plan(EACH) | {"sample": 2})
    log = await open_chat(page, site)
    await page.locator("[type=file]").set_input_files(csv("a.csv", *"abcdef"))
    await say(page, "What will this cost?")
    for place in (page.get_by_label("Run", exact=True), log):
        await expect(place).to_contain_text("The whole run would take about 6 calls")
    await expect(log.locator(".run-card a")).to_have_text("Trial: What will this cost?")
    await button(log, "Run the whole plan").click()
    await becomes(page, "completed")
    await expect(log.get_by_text("The run has ended.")).to_have_count(2)
    assert sum(not coordinates(request) for request in model.requests) == 6


async def test_a_run_is_run_again_kept_as_a_job_and_saved_as_a_workflow(page, site, model):
    await open_run(page, site, await site.run(plan(EACH), [{"text": "monday"}]))
    await button(page, "Run again…").click()
    box = page.get_by_role("dialog")
    await box.get_by_label("Keep it as a job named").fill("Weekly")
    await button(box, "Keep").click()
    async with page.expect_download() as saved:
        await button(box, "Download the plan").click()
    assert (await saved.value).suggested_filename == "each.json"

    async def run_on(file):
        await box.get_by_label("New file").set_input_files(file)
        await button(box, "Run").click()

    await run_on(csv("wrong.csv") | {"buffer": b"name\nx"})
    await expect(box.get_by_role("alert")).to_contain_text("has no 'text'")
    await run_on(csv("tuesday.csv", "tuesday"))
    await button(box, "See the run").click()
    await becomes(page, "completed")

    await page.reload()
    await button(page.get_by_role("navigation", name="Jobs"), "Weekly").click()
    await run_on(csv("friday.csv", "friday"))
    await button(box, "See the run").click()
    await expect(page.get_by_role("heading", name="Weekly")).to_be_visible()
    await becomes(page, "completed")
    await expect(page.get_by_label("Chats", exact=True)).to_contain_text("Weekly")
    assert prompts(model) == ["monday", "tuesday", "friday"]


async def test_an_approval_shows_what_it_will_cost(page, site):
    gate = {"id": "gate", "type": "approval", "prompt": "Go?"}
    tasks = plan(gate, EACH | {"depends_on": ["gate"]})
    await open_run(page, site, await site.run(tasks, [{"text": str(n)} for n in range(1200)]))
    await expect(page.get_by_role("form")).to_contain_text(
        "Approving makes 1,200 model calls. That is about $0."
    )

"""Checking, comparing and tracing answers on the page, and the ways from a briefing to its rows."""

import re

from playwright.async_api import expect

from tests.service.http.conftest import coordinating
from tests.service.http.page.steps import button, open_chat, open_run, say
from tests.support import ask, plan, query

TEAM = {"type": "object", "properties": {"team": {"enum": ["billing", "sales", "support"]}}}
TICKETS = [{"id": f"T-{n}", "right": "sales" if n < 2 else "billing"} for n in range(6)]
SQL = "SELECT result.data.team, count(*) AS n FROM r GROUP BY 1 ORDER BY 2"
COUNTS = query("counts", SQL, r="${label.result}")
BRIEFING = """See **T-4**, and not T-40. Most are about **billing** (4), and 2 about sales.
Not sales: 2. Of the urgent ones, billing: 3, sales: 2.5 and sales (2%).

| team | rows |
|---|---|
| Sales | 2 |
"""


def labelling(task="${item.id}", **more):
    return ask("label", task, for_each="${input}", response_schema=TEAM, **more)


def script(request):
    """It says billing, unless it is told to look again. Anything else gets a briefing."""
    if not (asked := re.fullmatch(r"(Again: )?T-(\d)", request.prompt)):
        return BRIEFING
    return {"team": "sales" if asked[1] and asked[2] in "01" else "billing"}


async def test_a_sample_is_marked_by_keyboard_while_the_accuracy_follows(page, site, model):
    model.script = script
    run = await site.run(plan(labelling()), TICKETS)
    order = [row["node_id"] for row in await site.app.unmarked(run)]
    await open_run(page, site, run)
    await page.get_by_label("Views").get_by_role("link", name="check").click()
    row, accuracy = page.get_by_label("Row to check"), page.locator(".accuracy")
    await expect(row).to_be_focused()

    async def press(keys, then):
        for key in keys:
            await page.keyboard.press(key)
        await expect(row.get_by_role("link")).to_have_text(order[then])

    await press("y", then=1)
    await expect(accuracy).to_contain_text("100.0% right 95% interval 2.5% to 100.0%")
    await press("y", then=2)
    await press("b", then=1)
    await press(["n", "ArrowDown", "ArrowDown", "Enter"], then=2)
    await expect(accuracy).to_contain_text("2 of 6 rows checked, 1 right")
    await expect(page.get_by_label("Mistakes").locator("td").first).to_have_text("support")
    await press(["n", "Enter"], then=3)
    await expect(page.locator(".score")).to_contain_text("True counts need")
    marks = [(each["right"], each["values"]) for each in await site.app.marks()]
    assert sorted(marks, key=str) == [(False, {"team": "support"}), (False, {}), (True, {})]

    await page.keyboard.press("t")
    await expect(page.get_by_role("dialog")).to_contain_text(re.compile('userT-.*"billing"'))
    await page.keyboard.press("Escape")
    await page.get_by_label("Checked against").select_option("team=right")
    await expect(accuracy).to_contain_text("6 of 6 rows checked, 4 right")
    await page.get_by_label("Counts").get_by_role("link", name="6").click()
    await expect(page.locator(".conditions")).to_have_text("team is billing")
    await expect(page.locator(".pager")).to_contain_text("1 to 6 of 6")


async def test_a_comparison_shows_both_answers_and_leads_to_a_transcript(page, site, model):
    model.script = script
    before = await site.run(plan(labelling()), TICKETS)
    after = await site.run(plan(labelling("Again: ${item.id}")), TICKETS[:-1])
    await open_run(page, site, f"{after}&tab=compare&expect=team=right")
    await page.get_by_label("Compared with").select_option(before)
    rows = page.get_by_label("Changes").locator("tbody tr")
    await expect(rows.locator("del")).to_have_text(["billing"] * 3)
    await expect(rows.locator("ins")).to_have_text(["sales"] * 2)
    await expect(rows.last).to_contain_text("T-5billingremoved")
    for said in ("60.0% → 100.0%. 2 got better and 0 worse", "Differs: task.task"):
        await expect(page.locator(".compare")).to_contain_text(said)
    await rows.get_by_role("link", name="1").click()
    await button(page.get_by_label("Node"), "Transcript").click()
    await expect(page.get_by_role("dialog")).to_contain_text(re.compile('Again: T-1.*"sales"'))


async def test_a_count_a_group_and_an_id_lead_to_their_rows_if_the_data_agrees(page, site, model):
    model.script = script
    brief = ask("brief", "${counts.result}")
    run = await site.run(plan(labelling("Again: ${item.id}"), COUNTS, brief), TICKETS)
    await open_run(page, site, f"{run}&tab=results&task=counts")
    ids = page.locator(".results [data-column=id]")
    await page.locator(".results [data-column=n]").get_by_role("link", name="2").click()
    await expect(ids).to_have_text(["T-0", "T-1"])
    await page.get_by_label("Task", exact=True).select_option("brief")
    links = page.locator(".results .prose a")
    for at, rows in ((0, "4"), (1, "2345"), (4, "01")):
        await expect(links).to_have_text(["T-4", "billing", "4", "Sales", "2"])
        await links.nth(at).click()
        await expect(ids).to_have_text([f"T-{n}" for n in rows])
        await page.go_back()


async def test_a_coordinators_report_leads_to_rows_too(page, site, model):
    starts = coordinating(
        plan(labelling("Again: ${item.id}") | {"for_each": TICKETS}, COUNTS), script
    )
    model.script = lambda request: (script if "<workflow-id>" in request.prompt else starts)(
        request
    )
    log = await open_chat(page, site)
    await say(page, "Label them")
    for name, ids in (("T-4", ["T-4"]), ("Sales", ["T-0", "T-1"])):
        await log.get_by_role("link", name=name).click()
        await expect(page.locator(".results [data-column=id]")).to_have_text(ids)

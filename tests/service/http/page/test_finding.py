"""Failures are told apart by their causes, and runs are found again."""

from datetime import datetime

from playwright.async_api import expect

from fanfold.testing import Error
from tests.service.helpers import backdate
from tests.service.http.conftest import ADMIN_KEY
from tests.service.http.page.steps import open_run
from tests.support import ask, call, plan

TOLERANT = {"continue_on_error": True}
CHECK = '''\
from fanfold import workflow_tool

@workflow_tool
def check(args):
    """Fail in three ways."""
    if args["n"] in (1, 2):
        raise ValueError(f"private {args['n']}")
    if args["n"] == 3:
        raise ValueError("private too")
    return {0: 0, 5: 5}[args["n"]]
'''


async def test_failures_keep_statuses_and_exceptions_apart_and_a_search_finds_them(
    page, serve, model, monkeypatch
):
    monkeypatch.setattr("fanfold.specialists.models.outages.FIRST_PAUSE", 0.01)
    statuses = {"0": 500, "2": 400, "4": 400}
    model.script = lambda r: Error(statuses[r.prompt]) if r.prompt in statuses else "fine"
    site = await serve({"tools/check.py": CHECK})
    tasks = plan(
        call("check", "check", {"n": "${item}"}, for_each="${input}", execution=TOLERANT),
        ask("ask", "${item}", for_each="${input}", execution=TOLERANT),
    )
    run = await site.run(tasks, list(range(6)))
    await open_run(page, site, f"{run}&tab=failures")
    expected = {
        "2 of 6 in check: raised (ValueError at check.py:7)": ["1", "2"],
        "1 of 6 in check: raised (ValueError at check.py:9)": ["3"],
        "1 of 6 in check: raised (KeyError at check.py:10)": ["4"],
        "2 of 6 in ask: failed at the provider (HTTP 400)": ["2", "4"],
        "1 of 6 in ask: failed at the provider (HTTP 500)": ["0"],
    }
    groups = page.locator(".failures section")
    await expect(groups.locator("h3")).to_have_count(len(expected))
    for heading, rows in expected.items():
        await expect(groups.filter(has_text=heading).locator("tbody th")).to_have_text(rows)
    await expect(page.locator(".failures")).not_to_contain_text("private")
    assert "ValueError" not in str(await site.get(f"/runs/{run}"))

    for task, words, rows in (("ask", "http 400", ["2", "4"]), ("check", "keyerror", ["4"])):
        await open_run(page, site, f"{run}&tab=results&task={task}")
        table = page.locator(".results .table", has=page.get_by_role("table", name=task))
        await table.get_by_label("Search the rows").fill(words)
        await expect(table.locator("tbody th")).to_have_text(rows)


async def test_runs_are_found_by_date_file_and_code(page, site):
    tolerated = plan(call("a", "fail", execution=TOLERANT))
    for title, tasks, file, day in (
        ("Fine", plan(call("a", "echo")), "monday.csv", 2),
        ("Partial", tolerated, "tuesday.csv", 10),
        ("Broken", plan(call("a", "fail", {"kind": "terminal"})), "tuesday.csv", 20),
    ):
        run = (await site.app.run(tasks, [1], title=title, file=file))["workflow_id"]
        await backdate(site.app, run, datetime(2026, 3, day, 12))
    await page.goto(f"{site.url}/console/#key={ADMIN_KEY}")
    titles, search = page.locator(".runs strong"), page.get_by_label("Search the runs")
    await expect(page.locator(".runs a").first).to_contain_text("tuesday.csv · 1 item: 1it_broke")
    for words, found in (
        ("MONDAY.csv", ["Fine"]),
        ("tuesday workflow_task_execution_unknown", ["Partial"]),
        ("it_broke", ["Broken"]),
        ("2026-03", ["Broken", "Partial", "Fine"]),
    ):
        await search.fill(words)
        await expect(titles).to_have_text(found)
    await page.get_by_text("By date").click()
    await page.get_by_label("From", exact=True).fill("2026-03-05")
    await expect(titles).to_have_text(["Broken", "Partial"])
    await page.get_by_label("To", exact=True).fill("2026-03-15")
    await expect(titles).to_have_text(["Partial"])
    await page.get_by_text("By date").click()
    await expect(titles).to_have_count(3)

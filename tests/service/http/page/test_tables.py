"""A table's view on the page: its filter, its sort, its address, and what follows them."""

from playwright.async_api import expect

from fanfold.testing import Error
from tests.service.http.conftest import Gate
from tests.service.http.page.steps import button, copied, open_run
from tests.support import ask, call, plan

SORT = call("sort", "echo", {"value": {"team": "${item.to}"}}, for_each="${input}")
TICKETS = [
    {"id": number, "text": "about billing", "to": "billing" if number % 2 else "sales"}
    for number in range(120)
]


async def test_a_view_is_exact_has_an_address_and_is_copied_and_downloaded_whole(page, site):
    run = await site.run(plan(SORT), TICKETS)
    await open_run(page, site, f"{run}&tab=results")
    table = page.locator(".results .table")
    first = table.locator("tbody th").first
    await table.get_by_text("Filter").click()
    await button(table, "billing 60").click()
    await expect(table.locator(".pager")).to_contain_text("1 to 50 of 60")
    for order in ("ascending", "descending"):
        await button(table, "id").click()
        await expect(table.locator(f"[aria-sort={order}]")).to_have_text("id")
    await page.reload()
    await expect(first).to_have_text("119")

    wanted = [str(number) for number in range(119, 0, -2)]
    text = await copied(page, button(table, "Copy"))
    assert [line.split("\t")[0] for line in text.splitlines()] == ["id", *wanted]
    await table.get_by_text("Download").click()
    async with page.expect_download() as saving:
        await button(table, "CSV").click()
    file = await saving.value
    assert file.suggested_filename == f"sort-{run[:8]}-filtered.csv"
    lines = (await file.path()).read_text().splitlines()
    assert [line.split(",")[0] for line in lines[1:]] == wanted

    await button(table, "Remove: team is billing").click()
    await expect(table.locator(".pager")).to_contain_text("of 120")
    await page.go_back()
    await expect(table.locator(".pager")).to_contain_text("of 60")
    await page.get_by_label("Views").get_by_role("link", name="input").click()
    await expect(table.locator(".pager")).to_contain_text("of 120")


async def test_a_filtered_table_keeps_up_with_its_run_when_it_is_opened_wide_too(page, site, model):
    gate = Gate()
    replies = {"a": lambda _: Error(400), "b": gate.holding(Error(400)), "c": Gate().holding("")}
    model.script = lambda request: replies[request.prompt](request)
    each = ask("m", "${item}", for_each="${input}", execution={"continue_on_error": True})
    await open_run(page, site, await site.start(plan(each), [*"abc"]) + "&tab=results")
    await page.get_by_label("State of the rows").select_option("failed")
    await button(page, "Open wide").click()
    rows = page.locator(".table tbody th")
    await expect(rows).to_have_text(["0", "0"])
    gate.open = True
    await expect(rows).to_have_text(["0", "1", "0", "1"])


async def test_an_address_that_was_cut_short_shows_no_rows_until_its_filter_is_removed(page, site):
    run = await site.run(plan(call("a", "echo")), TICKETS)
    await open_run(page, site, f"{run}&tab=input&table=input&where=[[")
    await expect(page.locator(".pager")).to_contain_text("where: must be JSON")
    await expect(page.locator(".table tbody tr")).to_have_count(0)
    await page.locator(".conditions button").click()
    await expect(page.locator(".pager")).to_contain_text("1 to 50 of 120")

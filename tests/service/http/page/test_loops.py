"""The page draws the rounds of a loop that ran, and no others."""

from playwright.async_api import expect

from tests.service.http.page.steps import open_run
from tests.support import ask, plan


async def test_the_graph_has_the_rounds_that_ran(page, site):
    until = {"ref": "${find.result.text}", "operator": "not_equals", "value": "re: Find []"}
    tasks = [ask("find", "Find ${rounds}")]
    loop = {"id": "hunt", "type": "repeat", "max_rounds": 9, "until": until, "tasks": tasks}
    await open_run(page, site, await site.run(plan(loop, ask("sum", "${hunt.result}"))))
    await expect(page.get_by_text("2/9 rounds")).to_be_visible()
    await expect(page.get_by_text("find-round-2").first).to_be_visible()
    await expect(page.get_by_text("round-3")).to_have_count(0)
    await expect(page.get_by_text("gate")).to_have_count(0)

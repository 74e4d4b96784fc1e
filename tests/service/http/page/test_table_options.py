"""A table's options, beside the page's attach control."""

from playwright.async_api import expect

from tests.service.http.page.steps import button, open_chat, say
from tests.service.http.page.test_chat import attach


async def test_a_refusal_opens_the_field_that_settles_it(page, site, model):
    log = await open_chat(page, site)
    await attach(page, {"name": "a.csv", "mimeType": "text/csv", "buffer": b"1,jam\n2,fire\n"})
    await say(page, "Sort these")
    await expect(page.locator(".composer .problem")).to_contain_text("add “No header”")
    await expect(page.get_by_label("Sheet")).to_be_hidden()
    await page.get_by_label("No header").check()
    await page.reload()
    await expect(page.get_by_label("No header")).to_be_checked()
    await button(page, "Send").click()
    await expect(log).to_contain_text('its first row has column_A = "1", column_B = "jam"')

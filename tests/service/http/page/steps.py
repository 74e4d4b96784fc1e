"""What a user does on the page."""

from playwright.async_api import expect

from tests.service.http.conftest import ADMIN_KEY, KEY
from tests.support import plan, until

WAIT = plan({"id": "w", "type": "wait", "duration": "PT1H"})


def button(place, name):
    return place.get_by_role("button", name=name, exact=True)


async def open_chat(page, site):
    """Gives the conversation's log."""
    await page.goto(f"{site.url}/agents/main/#key={KEY}")
    await expect(page.get_by_role("log")).not_to_be_empty()
    return page.get_by_role("log")


async def open_run(page, site, run):
    await page.goto(f"{site.url}/console/#key={ADMIN_KEY}&run={run}")


async def say(page, text):
    await page.get_by_label("Message", exact=True).fill(text)
    await page.keyboard.press("Enter")


async def copied(page, control):
    """The text that a click on `control` puts on the clipboard."""
    await page.context.grant_permissions(["clipboard-read", "clipboard-write"])
    await page.evaluate("navigator.clipboard.writeText('')")
    await control.click()
    return await until(lambda: page.evaluate("navigator.clipboard.readText()"))


async def becomes(page, state):
    await expect(page.locator(".title .badge")).to_have_text(state)

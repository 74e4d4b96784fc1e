import shutil

import pytest
from playwright.async_api import async_playwright, expect

CHROMIUM = shutil.which("chromium")
expect.set_options(timeout=30_000)


HURRY = """{
    const wait = setTimeout;
    setTimeout = (act, delay, ...rest) => wait(act, delay / 5, ...rest);
}"""


@pytest.fixture
async def real_time_page():
    """A script error, or anything that the content security policy had to block, fails the test."""
    if not CHROMIUM:
        pytest.skip("chromium is not on PATH")
    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(executable_path=CHROMIUM)
        context = await browser.new_context(viewport={"width": 1500, "height": 900})
        faults = []
        context.on("weberror", lambda web: faults.append(web.error.stack))
        context.on(
            "console", lambda said: "Security Policy" in said.text and faults.append(said.text)
        )
        yield await context.new_page()
        await browser.close()
    assert faults == []


@pytest.fixture
async def page(real_time_page):
    """Its timers run five times as fast, so that a test does not wait long for a poll."""
    await real_time_page.context.add_init_script(HURRY)
    return real_time_page

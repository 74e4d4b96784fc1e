"""A worker's tests share one browser, and so its event loop. Each has a context of its own."""

import shutil
from pathlib import Path

import pytest
import pytest_asyncio
from playwright.async_api import async_playwright, expect

from tests.service.http.conftest import servers, sites

# The shell is the same engine without the windows, which are a quarter of what a test costs.
CHROMIUM = shutil.which("chromium-headless-shell") or shutil.which("chromium")
UNWANTED = [
    # Each would start another renderer for every context, and together they double its cost.
    *("SpareRendererForSitePerProcess", "WebUIOmniboxAimPopup", "WebUIOmniboxPopup"),
    # Our list replaces Playwright's, in which these keep the browser predictable and offline.
    *("AimEnabled", "AvoidCorsURLLoaderRestartOnRedirect", "AvoidUnnecessaryBeforeUnloadCheckSync"),
    *("DestroyProfileOnBrowserClose", "HttpsFirstBalancedModeAutoEnable", "HttpsUpgrades"),
    *("LensOverlay", "MediaRouter", "NetworkTimeServiceQuerying", "OptimizationHints"),
    *("PaintHolding", "PreconnectToSearch", "ThirdPartyStoragePartitioning"),
]
expect.set_options(timeout=30_000)


HURRY = """{
    const wait = setTimeout;
    setTimeout = (act, delay, ...rest) => wait(act, delay / 5, ...rest);
}"""

fixture = pytest_asyncio.fixture(loop_scope="session")


def pytest_collection_modifyitems(items):
    """Any test in a browser takes seconds, so only the journeys run without `--all`."""
    for item in items:
        if pytest_asyncio.is_async_test(item) and item.path.is_relative_to(Path(__file__).parent):
            item.add_marker(pytest.mark.asyncio(loop_scope="session"), append=False)
            if item.path.name != "test_journeys.py":
                item.add_marker(pytest.mark.slow)


@pytest_asyncio.fixture(scope="session", loop_scope="session")
async def browser():
    if not CHROMIUM:
        pytest.skip("Chromium is not installed: apt-get install chromium-headless-shell")
    options = ["--disable-gpu", f"--disable-features={','.join(UNWANTED)}"]
    async with (
        async_playwright() as playwright,
        await playwright.chromium.launch(executable_path=CHROMIUM, args=options) as browser,
    ):
        yield browser


@fixture
async def real_time_page(browser):
    """A script error, or anything that the content security policy had to block, fails the test."""
    # Without a GPU, one pulsing dot keeps a core busy.
    screen = {"viewport": {"width": 1500, "height": 900}, "reduced_motion": "reduce"}
    async with await browser.new_context(**screen) as context:
        faults = []
        context.on("weberror", lambda web: faults.append(web.error.stack))
        context.on(
            "console", lambda said: "Security Policy" in said.text and faults.append(said.text)
        )
        yield await context.new_page()
    assert faults == []


@fixture
async def page(real_time_page):
    """Its timers run five times as fast, so that a test does not wait long for a poll."""
    await real_time_page.context.add_init_script(HURRY)
    return real_time_page


@fixture
async def serve(tmp_path, model):
    async with sites(tmp_path, model) as serve:
        yield serve


@fixture
async def site(serve):
    return await serve()


@fixture
async def spawn(tmp_path, model):
    async with servers(tmp_path, model) as spawn:
        yield spawn

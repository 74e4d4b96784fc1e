"""The page says when a run waits for a provider's batch."""

import pytest
from playwright.async_api import expect

from tests.service.http.conftest import KEYS
from tests.service.http.page.steps import becomes, open_run
from tests.support import ask, plan
from tests.vendor import Vendor


@pytest.fixture
def model():
    with Vendor(lambda request: "Fine.") as vendor:
        yield vendor


async def test_a_batch_shows_until_it_is_back(page, serve, model):
    model.batches.hold_after = 3
    files = {"agents.config.yaml": "models: {gpt-6-luna: {economy: batch}}"}
    site = await serve(files, env=KEYS | {"FANFOLD_SCRIPTED_MODEL": ""}, economy="true")
    await open_run(page, site, await site.start(plan(ask("each", "${item}", for_each=[*"abcde"]))))
    callout = page.locator(".callout", has_text="each waits for a batch")
    await expect(callout).to_contain_text("3 of 5 requests are done")
    model.batches.hold_after = 5
    await becomes(page, "completed")
    await expect(callout).to_have_count(0)

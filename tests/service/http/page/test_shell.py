"""The frame of the page: its conversations, its key, its connection and its layout."""

import pytest
from playwright.async_api import expect

from fanfold.errors import StoreError
from tests.service.http.conftest import ADMIN_KEY, CHAT, KEY, Gate, coordinating
from tests.service.http.page.steps import WAIT, becomes, button, open_chat, open_run, say
from tests.support import ask, plan, specialist

LONG = "\n\n".join(f"Paragraph {n}." for n in range(80))


async def test_each_conversation_stays_in_reach_with_its_runs_in_every_tab(page, site, model):
    model.script = coordinating(WAIT)
    log = await open_chat(page, site)
    await say(page, "The first")
    await expect(log).to_contain_text("I started it.")
    other = await page.context.new_page()
    await other.goto(f"{site.url}/agents/main/")
    await expect(other.get_by_role("log")).to_contain_text("The first")

    model.script = lambda _: "Hello."
    await button(page, "New chat").click()
    await expect(log.locator(".empty")).to_be_visible()
    await say(page, "The second")
    await expect(other.locator(".chats span")).to_have_text(["The second", "The first"])
    await other.reload()
    await expect(other.get_by_role("log")).to_contain_text("The first")

    runs = page.locator("aside a[href^='#run=']")
    await expect(runs).to_have_count(0)
    await page.get_by_role("button", name="The first").click()
    await expect(log).to_contain_text("I started it.")
    await expect(runs).to_have_count(1)

    page.once("dialog", lambda dialog: dialog.accept())
    await page.get_by_role("button", name="The second").hover()
    await button(page, "Remove from the list").first.click()
    await expect(other.locator(".chats span")).to_have_text(["The first"])


async def test_a_conversation_opens_with_the_agent_that_it_was_held_with(page, serve):
    site = await serve({"helper.agent.md": specialist("helper", CHAT)})
    await page.goto(f"{site.url}/console/#key={KEY}")
    await say(page, "To main")
    await expect(page.get_by_role("log")).to_contain_text("re: To main")
    await page.get_by_label("Agent").select_option("helper")
    await expect(page.get_by_role("log")).to_contain_text("The helper.")
    await page.get_by_role("button", name="To main").click()
    await expect(page.get_by_role("log")).to_contain_text("re: To main")


async def test_a_key_lasts_beyond_its_tab_until_any_tab_signs_out(page, site):
    await page.goto(f"{site.url}/console/#key={ADMIN_KEY}")
    other = await page.context.new_page()
    await open_chat(other, site)
    await page.reload()
    await expect(page.get_by_text("All runs")).to_be_visible()
    await other.close()
    other = await page.context.new_page()
    await other.goto(f"{site.url}/agents/main/")
    await button(other, "Sign out").click()
    for tab in (page, other):
        await expect(tab.get_by_label("Key")).to_be_visible()
        await expect(tab.get_by_role("log")).to_have_count(0)
    assert KEY not in str(await page.context.storage_state())


async def test_a_key_that_stops_working_is_asked_for_and_the_page_catches_up(page, site, model):
    gate = Gate()
    model.script = gate.holding("done")
    await open_run(page, site, await site.start(plan(ask("a", "x"))))
    await becomes(page, "running")
    await page.evaluate("localStorage['fanfold.key.'] = 'yesterdays-key'")
    await expect(page.get_by_role("dialog")).to_contain_text("needs a valid key")
    gate.open = True
    await page.keyboard.press("Escape")
    await expect(page.get_by_role("status")).to_contain_text("may be out of date")
    await button(page, "Enter a key").click()
    await page.get_by_label("Key").fill("a-wrong-key")
    await page.keyboard.press("Enter")
    await expect(page.locator("body")).not_to_contain_text("x-functions-key")
    await page.get_by_label("Key").fill(ADMIN_KEY)
    await page.keyboard.press("Enter")
    await becomes(page, "completed")
    await expect(page.get_by_role("dialog")).to_have_count(0)
    await expect(page.get_by_role("status")).to_be_empty()


async def test_a_store_that_is_down_is_said_to_be_until_it_is_back(page, site, model, monkeypatch):
    async def down(*_):
        raise StoreError("private detail")

    gate = Gate()
    model.script = gate.holding("done")
    await open_run(page, site, await site.start(plan(ask("a", "x"))))
    await becomes(page, "running")
    with monkeypatch.context() as patch:
        patch.setattr(site.app, "progress", down)
        gate.open = True
        await expect(page.get_by_role("status")).to_contain_text("The store is unavailable")
    await becomes(page, "completed")
    await expect(page.get_by_role("status")).to_be_empty()


async def start_and_hear(page, site, model, report):
    starts = coordinating(plan(ask("a", "${item}", for_each=[1, 2, 3])))
    model.script = lambda r: report if "<workflow-notification>" in r.prompt else starts(r)
    log = await open_chat(page, site)
    await say(page, "Go")
    await expect(log.locator(".notification")).to_be_visible()
    await expect(
        log.locator(".message-tools:visible", has=button(page, "Open wide"))
    ).to_have_count(2)
    return log


async def assert_no_scrolling(page):
    size = await page.evaluate("[document.body.scrollWidth, document.body.scrollHeight]")
    assert size == list(page.viewport_size.values())


@pytest.mark.parametrize(("width", "height"), [(1280, 800), (1200, 650)])
async def test_a_laptop_has_room_for_a_chat_beside_a_run(page, site, model, width, height):
    await page.set_viewport_size({"width": width, "height": height})
    log = await start_and_hear(page, site, model, LONG)
    await expect(log.get_by_text("Paragraph 0.")).to_be_in_viewport()
    assert (await log.bounding_box())["width"] >= 400
    assert (await page.locator(".run").bounding_box())["width"] > 720
    await assert_no_scrolling(page)

    await button(page, "Show chats and runs").click()
    await page.locator("aside a[href^='#run=']").click()
    await expect(page.get_by_label("Chats", exact=True)).to_be_visible()
    await button(page, "Show or hide the chat").click()
    await expect(log).to_be_visible()


async def test_a_link_to_a_run_shows_the_other_runs_in_place_of_an_empty_chat(page, site):
    await page.set_viewport_size({"width": 1280, "height": 800})
    await open_run(page, site, await site.start(WAIT))
    await expect(page.get_by_label("Runs", exact=True)).to_be_visible()
    await button(page, "Show or hide the chat").click()
    await say(page, "Hello")
    await expect(page.get_by_role("log")).to_contain_text("re: Hello")
    await page.reload()
    await expect(page.get_by_role("log")).to_be_visible()


async def test_a_phone_shows_the_run_whose_link_is_pasted(page, site, model):
    await page.set_viewport_size({"width": 390, "height": 720})
    log = await start_and_hear(page, site, model, LONG)
    address = await log.locator("a.chip").get_attribute("href")
    await page.evaluate("location.hash = ''")
    await expect(page.locator(".run")).to_have_count(0)
    await page.evaluate("address => location.hash = address", address)
    await expect(page.locator(".run")).to_be_in_viewport()


async def test_a_phone_shows_one_pane_and_stays_in_the_chat_when_a_run_starts(page, site, model):
    await page.set_viewport_size({"width": 390, "height": 720})
    log = await start_and_hear(page, site, model, LONG)
    await expect(page.get_by_label("Message")).to_be_in_viewport()
    model.script = lambda _: "The latest."
    await say(page, "More")
    await expect(log.get_by_text("The latest.")).to_be_in_viewport()
    await assert_no_scrolling(page)
    for each in await page.get_by_role("button").all():
        box = await each.bounding_box()
        assert min(box["width"], box["height"]) >= 44

    await log.locator("a.chip").click()
    await expect(page.locator(".run")).to_be_in_viewport()
    await page.reload()
    await button(page, "Chat").click()
    await expect(log.get_by_text("The latest.")).to_be_in_viewport()
    await button(page, "Chats and runs").click()
    await page.locator("aside a[href^='#run=']").click()
    await button(page, "Close the run").click()
    await expect(log).to_be_visible()

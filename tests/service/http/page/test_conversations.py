"""Finding a chat again, and being rid of it."""

import json

from playwright.async_api import expect

from fanfold.testing import Error
from tests.service.http.conftest import KEY, coordinating
from tests.service.http.page.steps import WAIT, becomes, button, open_chat, say
from tests.service.http.page.test_chat import PEOPLE, attach
from tests.support import ask, plan, until

TITLES = ".chats span"
COUNT_RECORDS = """async () => {
    const result = (request) => new Promise((resolve) => {
        request.onsuccess = () => resolve(request.result);
    });
    const database = await result(indexedDB.open("fanfold"));
    return result(database.transaction("records").objectStore("records").count());
}"""


async def talk(page, text):
    await say(page, text)
    await expect(page.get_by_role("log").get_by_role("button", name="Open wide")).to_be_visible()


async def new_chat(page):
    async with page.expect_event("load"):
        await button(page, "New chat").click()
    await expect(page.get_by_role("log").locator(".empty")).to_be_visible()


async def is_empty(page):
    await expect(page.get_by_role("log").locator(".empty")).to_be_visible()
    await expect(page.locator(TITLES)).to_have_count(0)
    await expect(page.get_by_label("Message")).to_be_empty()


async def test_the_next_person_with_the_key_finds_nothing_after_a_sign_out(page, site, model):
    await open_chat(page, site)
    await talk(page, "A secret")
    model.script = lambda _: Error(400)
    await say(page, "A secret that failed")
    await expect(button(page, "Retry")).to_be_visible()
    await page.get_by_label("Message").fill("A secret draft")
    await page.evaluate("localStorage['fanfold.job.1'] = JSON.stringify({name: 'A secret job'})")
    address, session = page.url, await page.evaluate("localStorage['fanfold.session']")
    # This tab is away during the sign-out, as a closed one is until it is restored.
    away = await page.context.new_page()
    await open_chat(away, site)
    await away.goto(f"{site.url}/health")

    page.once("dialog", lambda dialog: dialog.accept())
    await button(page, "Sign out").click()
    await page.get_by_label("Key").fill(KEY)
    await page.keyboard.press("Enter")
    await is_empty(page)
    await away.goto(address)
    await expect(away.get_by_role("alert")).to_contain_text("this browser does not have")
    await is_empty(away)
    kept = json.dumps(await page.context.storage_state(indexed_db=True))
    assert "secret" not in kept and session not in kept
    assert await away.evaluate("sessionStorage['fanfold.session']") != session


async def test_a_removed_chat_is_left_by_every_tab_and_stays_removed(page, site):
    await open_chat(page, site)
    await talk(page, "Hello")
    other = await page.context.new_page()
    await open_chat(other, site)
    await page.get_by_label("Message").fill("A draft")
    # A poll that falls due while the question is open is answered after the removal.
    polls = []
    await page.route("**/history?*", lambda route: polls.append(route), times=1)
    await until(lambda: polls)

    async def confirm_late(dialog):
        await polls[0].continue_()
        await dialog.accept()

    page.once("dialog", confirm_late)
    await page.get_by_role("button", name="Hello").hover()
    await button(page, "Remove from the list").click()
    for tab in (page, other):
        await is_empty(tab)
    await talk(other, "Afresh")
    await expect(page.locator(TITLES)).to_have_text(["Afresh"])


async def test_a_draft_and_its_file_outlast_their_tab(page, site):
    closing = await page.context.new_page()
    await open_chat(closing, site)
    await attach(closing, PEOPLE)
    await closing.get_by_label("Message").fill("Half a thought")
    await page.goto(f"{site.url}/health")

    async def is_kept():
        kept = json.dumps(await page.context.storage_state())
        return "Half a thought" in kept and await page.evaluate(COUNT_RECORDS)

    async def has_closed():
        return not await page.evaluate("async () => (await navigator.locks.query()).held.length")

    await until(is_kept)
    await closing.close()
    await until(has_closed)
    log = await open_chat(page, site)
    await expect(page.get_by_label("Message")).to_have_value("Half a thought")
    await button(page, "Send").click()
    await expect(log.locator(".prose")).to_contain_text('[{"name":"Ann"}]')


async def test_a_chat_has_a_name_and_an_address_that_does_not_give_its_session_away(page, site):
    log = await open_chat(page, site)
    await talk(page, "The first")
    address = page.url
    assert await page.evaluate("localStorage['fanfold.session']") not in address
    for name, key in (("<b>Tickets</b>", "Enter"), ("A slip", "Escape")):
        await page.locator(TITLES).hover()
        await button(page, "Rename").click()
        await page.keyboard.type(name)
        await page.keyboard.press(key)
    await new_chat(page)
    await talk(page, "The second")
    await expect(page.locator(TITLES)).to_have_text(["The second", "<b>Tickets</b>"])

    other = await page.context.new_page()
    await other.goto(address)
    await expect(other.get_by_role("log")).to_contain_text("The first")
    await page.evaluate("history.back()")
    await expect(log).to_contain_text("The first")


async def test_a_runs_link_opens_from_any_of_its_owners_chats_and_no_other(page, site, model):
    model.script = coordinating(WAIT)
    log = await open_chat(page, site)
    await talk(page, "The first")
    (run,) = await site.app.runs()
    await new_chat(page)

    await page.goto(f"{site.url}/agents/main/#run={await site.start(WAIT)}")
    await expect(page.locator(".run .empty")).to_be_visible()
    await page.goto(f"{site.url}/agents/main/#run={run['workflow_id']}&tab=plan")
    await becomes(page, "running")
    await expect(log).to_contain_text("The first")
    assert "tab=plan" in page.url


async def test_on_a_phone_enter_makes_a_new_line_and_the_chat_asks_for_approval(page, site, model):
    device = await page.context.new_cdp_session(page)
    await device.send("Emulation.setTouchEmulationEnabled", {"enabled": True})
    await page.set_viewport_size({"width": 390, "height": 720})
    gate = {"id": "ok", "type": "approval", "prompt": "Send them?"}
    model.script = coordinating(plan(gate, ask("send", "Send them.", depends_on=["ok"])))
    log = await open_chat(page, site)
    await say(page, "Go")
    await expect(page.get_by_label("Message", exact=True)).to_have_value("Go\n")
    await button(page, "Send").click()

    waiting = page.get_by_label("Active runs")
    await expect(waiting.get_by_text("Send them?")).to_be_in_viewport()
    await expect(waiting).to_contain_text("Approving makes 1 model call. That is about $")
    # The run's pane has the form too, and every guarded button rests when that one appears.
    await expect(page.locator("form.approval")).to_have_count(2)
    await button(waiting, "Approve").click()
    await expect(log.locator(".run-card")).to_contain_text("completed")
    await expect(waiting).to_be_empty()

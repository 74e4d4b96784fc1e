"""Which file a message on the page uses, and how the person can tell."""

from urllib.parse import urlsplit

import pytest
from playwright.async_api import expect

from fanfold.testing import Error
from tests.data.documents import SCAN, docx, pdf, picture, xlsx
from tests.service.http.conftest import coordinating
from tests.service.http.page.steps import button, open_chat, say
from tests.service.http.page.test_chat import attach
from tests.service.http.test_attachments import ECHO, script
from tests.support import ask, plan, until


def file(name, content):
    return {"name": name, "mimeType": "application/octet-stream", "buffer": content}


async def send(page, text, day):
    await attach(page, file(f"{day}.txt", day.encode()))
    await say(page, text)


async def runs_are_on(page, *days):
    await expect(page.locator(".run-card")).to_contain_text([f"on {day}.txt" for day in days])
    await expect(page.get_by_text("The run has ended.")).to_have_count(len(days))
    await expect(button(page, "Stop")).to_be_hidden()


async def uses(page, day):
    await expect(page.locator(".in-use")).to_have_text(f"Using {day}.txt")


async def test_a_correction_uses_a_stopped_messages_file_unless_that_is_discarded(
    page, site, model
):
    model.script = script
    await open_chat(page, site)
    await send(page, "Go", "monday")
    await runs_are_on(page, "monday")
    await send(page, "fail", "wrong")
    await uses(page, "wrong")
    await button(page, "Discard").click()
    await uses(page, "monday")
    await say(page, "Again")
    await runs_are_on(page, "monday", "monday")

    await send(page, "hang", "tuesday")
    await until(lambda: model.requests[-1].prompt.startswith("hang"))
    await button(page, "Stop").click()
    await expect(page.get_by_role("alert")).to_have_text("You stopped this reply.")
    await uses(page, "tuesday")
    await say(page, "A correction")
    await runs_are_on(page, "monday", "monday", "tuesday")
    assert "Got tuesday" in [request.prompt for request in model.requests]


async def test_a_file_outlasts_the_server_that_died_during_its_turn(page, spawn, model):
    model.script = script
    server, (_, link) = await spawn()
    await page.goto(link)
    await send(page, "hang", "tuesday")
    await until(lambda: model.count)
    server.kill()
    await server.wait()
    await spawn(urlsplit(link).port)
    await page.reload()
    await say(page, "A correction")
    await runs_are_on(page, "tuesday")


@pytest.mark.parametrize("arrived", [True, False], ids=["failed", "never arrived"])
async def test_an_old_retry_keeps_its_file_and_the_chat_keeps_the_newer(page, site, model, arrived):
    model.script = coordinating(ECHO)
    await open_chat(page, site)
    await send(page, "Go", "monday")
    await runs_are_on(page, "monday")
    model.script = lambda _: Error(400)
    if not arrived:
        await page.route("**/chatstream", lambda route: route.abort(), times=1)
    await say(page, "Again")
    await expect(button(page, "Retry")).to_be_visible()

    model.script = coordinating(ECHO)
    await send(page, "Go", "tuesday")
    await runs_are_on(page, "monday", "tuesday")
    await button(page, "Retry").click()
    await runs_are_on(page, "monday", "tuesday", "monday")
    await uses(page, "tuesday")


async def test_an_image_a_scan_and_a_word_document_reach_a_specialist(page, site, model):
    log = await open_chat(page, site)
    accepted = await page.locator("input[type=file]").get_attribute("accept")
    assert {".png", ".jpg", ".tiff", ".pdf", ".docx"} < set(accepted.split(","))
    look = plan(ask("read", "Look.", files=["${input.file}"]))
    for name, content, tasks in (
        ("receipt.png", picture(), look),
        ("scan.pdf", pdf(SCAN, SCAN), look),
        ("lease.docx", docx("Lease", "The rent is due."), ECHO),
    ):
        model.script = coordinating(tasks)
        await attach(page, file(name, content))
        await say(page, "What is the total?")
        await expect(log.locator(".run-card").last).to_contain_text(f"completedon {name}")
    await expect(log).to_contain_text("or send it to the model")
    assert [len(each.images) for each in model.requests if each.images] == [1, 2]
    assert any(each.prompt.startswith("Got") and "rent" in each.prompt for each in model.requests)


async def test_a_workbooks_other_sheets_are_named_and_one_is_chosen(page, site):
    book = file("a.xlsx", xlsx(May=[["n", "m"], [5, 0]], June=[["n", "m"], [6, 0]]))
    log = await open_chat(page, site)
    await attach(page, book)
    await say(page, "Read this")
    await expect(log.locator(".user")).to_contain_text("left out June; “Sheet” names another")
    await attach(page, book)
    await page.get_by_text("How to read it").click()
    await page.get_by_label("Sheet").fill("June")
    await say(page, "No, this")
    await expect(log.locator(".user").last).to_contain_text("its first row has n = 6")

"""The chat on the page: sending, failing, stopping, files and long conversations."""

import asyncio
import json
import os
from urllib.parse import urlsplit

import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer
from playwright.async_api import expect

from fanfold import limits
from fanfold.orchestration.records import Message
from fanfold.service.notify import notifications
from fanfold.testing import Call, Error, Reply
from tests.data.documents import SCAN, pdf
from tests.service.http.conftest import KEYS, Gate, coordinating
from tests.service.http.page.steps import WAIT, button, copied, open_chat, say
from tests.support import ask, plan, until

GREET = plan(ask("greet", "Hello ${item.name}", for_each="${input}"))
PEOPLE = {"name": "people.csv", "mimeType": "text/csv", "buffer": b"name\nAnn\n"}
ATTACHED = ' (The attachment: its first row has name = "Ann")people.csv'


async def attach(page, file):
    async with page.expect_file_chooser() as chooser:
        await button(page, "Attach a file").click()
    await (await chooser.value).set_files(file)


def starting_then(reply):
    """A script whose coordinator says something, starts a run that waits, and then does `reply`."""
    opening = Reply("Let me start that.", calls=[Call("start_workflow", WAIT)])
    return lambda request: reply(request) if request.tool_results else opening


async def test_a_turn_goes_on_through_a_reload_and_keeps_its_words_file_and_run(page, site, model):
    gate = Gate()
    model.script = starting_then(gate.holding("It is running."))
    log = await open_chat(page, site)
    await attach(page, PEOPLE)
    await say(page, "Greet them")
    await until(lambda: model.count == 2)
    await page.reload()
    await expect(log.locator("[aria-busy]")).to_contain_text("Let me start that.")
    await expect(button(page, "Retry")).to_be_hidden()

    gate.open = True
    await expect(button(page, "Stop")).to_be_hidden()
    await page.reload()
    await expect(log.locator(".user")).to_have_text(f"Greet them{ATTACHED}")
    await expect(log.locator(".prose p")).to_have_text(["Let me start that.", "It is running."])
    (run,) = await site.app.runs()
    await expect(log.get_by_role("link")).to_have_attribute("href", f"#run={run['workflow_id']}")


async def cut_after_the_run_started(page, site, model):
    model.script = starting_then(lambda _: "It is running.")
    log = await open_chat(page, site)

    async def cut(route):
        whole = await (await route.fetch()).text()
        await route.fulfill(body=whole[: whole.index('data: {"type":"delta","content":"It is')])

    # The history is out of reach too, or it would show the reply before anyone could retry.
    await page.route("**/history*", lambda route: route.abort())
    await page.route("**/chatstream", cut, times=1)
    await attach(page, PEOPLE)
    await say(page, "Go")
    await expect(page.get_by_role("alert")).to_contain_text("connection was lost")
    await expect(page.get_by_label("Message")).to_be_empty()
    return log


@pytest.mark.parametrize(
    "steps", [["Retry"], ["Edit", "Send"], ["Edit", "reload", "Send"]], ids=" ".join
)
async def test_a_stream_that_is_cut_after_the_run_started_is_retried_without_a_second(
    page, site, model, steps
):
    log = await cut_after_the_run_started(page, site, model)
    for step in steps:
        await (page.reload() if step == "reload" else button(page, step).click())
    await expect(log).to_contain_text("It is running.")
    await page.unroute("**/history*")
    await expect(page.get_by_role("status")).to_be_empty()
    await expect(log.locator(".user")).to_have_count(1)
    assert (len(await site.app.runs()), model.count) == (1, 2)


@pytest.mark.parametrize(("text", "file"), [("Go on", None), ("Go", PEOPLE)], ids=["text", "file"])
async def test_a_message_that_is_edited_is_a_new_one(page, site, model, text, file):
    await cut_after_the_run_started(page, site, model)
    await button(page, "Edit").click()
    await page.reload()
    if file:
        await attach(page, file | {"buffer": b"name\nBen\n"})
    await say(page, text)
    await until(lambda: model.count == 4)
    assert len(await site.app.runs()) == 2


async def test_an_unsent_message_and_its_file_outlast_a_reload_in_their_tab(page, site, tmp_path):
    (file := tmp_path / "people.csv").write_text("name\nAnn\n")
    log, text = await open_chat(page, site), "x" * 100_001
    await attach(page, file)
    await page.get_by_label("Message").fill(text)
    other = await page.context.new_page()
    await open_chat(other, site)
    await say(other, "Hello")
    await expect(other.locator(".user")).to_have_text("Hello")

    await page.reload()
    await expect(page.locator(".composer .chip")).to_have_text("people.csv")
    assert await page.get_by_label("Message").input_value() == text
    await say(page, "Read this")
    await expect(log.locator(".prose").last).to_contain_text('[{"name":"Ann"}]')
    await page.reload()
    await expect(log.locator(".user")).to_have_count(2)
    await expect(page.locator(".composer .chip")).to_have_count(0)
    await expect(page.get_by_label("Message")).to_be_empty()


async def test_a_browser_that_cannot_keep_a_draft_says_so(page, site):
    await page.add_init_script("indexedDB.open = () => { throw new Error('disabled') }")
    await open_chat(page, site)
    await attach(page, PEOPLE)
    await page.reload()
    await expect(page.get_by_role("alert")).to_contain_text("did not keep people.csv")

    await page.evaluate("() => { Storage.prototype.setItem = () => { throw new Error('full') } }")
    await page.get_by_label("Message").press("x")
    async with page.expect_event("dialog") as asked:
        await page.close(run_before_unload=True)
    assert (await asked.value).type == "beforeunload"


async def test_a_turn_that_died_with_its_server_is_retried_without_a_second_run(page, spawn, model):
    model.script = starting_then(Gate().holding("never"))
    server, (_, link) = await spawn()
    await page.goto(link)
    await say(page, "Go")
    await until(lambda: model.count == 2)
    server.kill()
    await server.wait()
    await spawn(urlsplit(link).port)
    await button(page, "Retry").click()
    await expect(page.get_by_role("log")).to_contain_text("The workflow has started")
    await page.reload()
    await expect(page.locator("aside a[href^='#run=']")).to_have_count(1)
    assert model.count == 2


@pytest.mark.parametrize("ending", ["reset", "error", "silence"])
async def test_a_providers_broken_stream_leaves_the_message_to_retry(page, serve, ending):
    def chunk(text, finish=None):
        choice = {"index": 0, "delta": {"content": text}, "finish_reason": finish}
        return f"data: {json.dumps({'choices': [choice]})}\n\n".encode()

    heard, broken = asyncio.Event(), [True]

    async def provide(request):
        response = web.StreamResponse(headers={"content-type": "text/event-stream"})
        await response.prepare(request)
        await response.write(chunk("The first half"))
        await heard.wait()
        if not broken:
            await response.write(chunk(" and the rest.", "stop") + b"data: [DONE]\n\n")
        elif broken.pop() and ending == "reset":
            await response.write(chunk("cut")[:20])
            request.transport.abort()
        elif ending == "error":
            await response.write(
                b'data: {"error": {"message": "secret", "type": "server_error"}}\n\n'
            )
        return response

    async with RawTestServer(provide) as provider:
        site = await serve(env=KEYS | {"OPENAI_BASE_URL": str(provider.make_url("/v1"))})
        log = await open_chat(page, site)
        await say(page, "Tell me")
        await expect(log.locator("[aria-busy]")).to_have_text("The first half")
        heard.set()
        await expect(page.get_by_role("alert")).to_contain_text("Retry")
        await expect(log).not_to_contain_text("secret")
        await button(page, "Retry").click()
        await expect(log.locator(".prose")).to_have_text("The first half and the rest.")
        await expect(log.locator(".user")).to_have_text("Tell me")


async def test_a_failed_message_and_its_file_outlast_typing_and_a_reload(page, site, model):
    gate = Gate()
    model.script = gate.holding(Error(400))
    log = await open_chat(page, site)
    await attach(page, PEOPLE)
    await say(page, "Greet them")
    await until(lambda: model.count)
    await page.get_by_label("Message").fill("And then")
    gate.open = True
    await expect(page.get_by_role("alert")).to_contain_text("HTTP 400")

    await page.reload()
    await expect(page.get_by_label("Message")).to_have_value("And then")
    await expect(log.locator(".user")).to_have_text("Greet thempeople.csv")
    model.script = coordinating(GREET)
    await button(page, "Retry").dblclick()
    await expect(log).to_contain_text("The run has ended.")
    assert [request.prompt for request in model.requests].count("Hello Ann") == 1
    await expect(page.get_by_role("alert")).to_have_count(0)


async def test_a_hung_turn_is_stopped_and_its_message_edited_or_discarded(page, site, model):
    model.script = lambda r: asyncio.sleep(3600) if "hang" in r.prompt else f"re: {r.prompt}"
    log = await open_chat(page, site)
    await say(page, "hang")
    await until(lambda: model.count)
    await button(page, "Stop").click()
    await expect(page.get_by_role("alert")).to_have_text("You stopped this reply.")
    await until(lambda: model.requests[0].finished)
    await say(page, "next")
    await expect(log.locator(".message")).to_have_text(["hang", "next", "re: next"])

    await button(page, "Edit").click()
    await expect(page.get_by_label("Message")).to_have_value("hang")
    await page.keyboard.press("Enter")
    await until(lambda: model.count == 3)
    await page.reload()
    await button(page, "Stop").click()
    await button(page, "Discard").click()
    await expect(log).not_to_contain_text("hang")
    await page.reload()
    await expect(log.locator(".message")).to_have_text(["next", "re: next"])


async def test_stopping_a_hung_turn_keeps_the_report_that_waits_behind_it(page, site, model):
    starts = coordinating(WAIT)
    model.script = lambda r: asyncio.sleep(3600) if r.prompt == "hang" else starts(r)
    log = await open_chat(page, site)
    await say(page, "Go")
    await expect(log).to_contain_text("I started it.")
    await say(page, "hang")
    await until(lambda: model.requests[-1].prompt == "hang")
    await button(page, "Cancel").click()
    await expect(log.locator(".notification")).to_contain_text("canceled")
    await button(page, "Stop").click()
    await expect(log).to_contain_text("The run has ended.")


async def test_a_notification_that_fails_is_shown_and_one_that_hangs_is_stopped(
    page, site, model, monkeypatch
):
    monkeypatch.setattr(notifications, "FIRST_DELAY", 0.3)
    starts, report = coordinating(plan(ask("a", "x"))), lambda: Error(400)
    model.script = lambda r: report() if "<workflow-notification>" in r.prompt else starts(r)
    log = await open_chat(page, site)
    await say(page, "Go")
    await expect(log.locator(".notification")).to_contain_text("completed")
    await expect(log.get_by_role("alert")).to_contain_text("will try again. The provider answered")

    count, report = model.count, lambda: asyncio.sleep(3600)
    await until(lambda: model.count > count)
    await button(page, "Stop").click()
    await expect(log).to_contain_text("completed; 1 of 1 nodes completed.")
    await expect(log.locator(".notification")).to_have_count(1)
    await expect(log.get_by_role("alert")).to_have_count(0)


async def test_a_long_conversation_keeps_its_start_and_its_attachment(page, site, model):
    log = await open_chat(page, site)
    await attach(page, PEOPLE)
    await say(page, "The start")
    await expect(log.get_by_role("button", name="Open wide")).to_be_visible()
    session = await page.evaluate("localStorage['fanfold.session']")
    filler = [Message(role, f"{role} {n}") for n in range(110) for role in ("user", "assistant")]
    await site.app.store.chats.add("main", session, filler)
    await page.reload()
    await expect(log.get_by_text("assistant 109")).to_be_in_viewport()

    await button(page, "Show earlier messages").click()
    await expect(log.locator(".user").first).to_have_text(f"The start{ATTACHED}")
    await expect(log.get_by_text("user 10", exact=True)).to_be_in_viewport()
    await expect(button(page, "Show earlier messages")).to_be_hidden()
    model.script = coordinating(GREET)
    await say(page, "Greet them")
    await until(lambda: any(request.prompt == "Hello Ann" for request in model.requests))


async def test_a_refused_file_is_fixed_and_sent_without_a_message(page, site, model, tmp_path):
    (file := tmp_path / "people.json").write_text('[{"name": ')
    log = await open_chat(page, site)
    await attach(page, file)
    await button(page, "Remove the file").click()
    await attach(page, file)
    await button(page, "Send").click()
    await expect(page.get_by_role("alert")).to_contain_text("people.json:1")
    await expect(page.get_by_role("alert")).not_to_contain_text("[file_")

    file.write_text('[{"name": "Ann"}]')
    os.utime(file, (0, file.stat().st_mtime + 5))
    await button(page, "Send").click()
    await expect(page.get_by_role("alert")).to_contain_text("people.json has changed")
    await attach(page, file)
    await button(page, "Send").click()
    await expect(log.locator(".prose")).to_contain_text('[{"name":"Ann"}]')
    await expect(log.locator(".user")).to_have_text("I have attached people.json.people.json")


async def test_the_sender_sees_what_was_left_out_of_a_file(page, site):
    log = await open_chat(page, site)
    await attach(page, {"name": "a.pdf", "mimeType": "application/pdf", "buffer": pdf("Hi", SCAN)})
    await say(page, "Read this")
    await expect(log.locator(".user")).to_contain_text("page 2 has a scan")


async def test_a_file_is_dropped_anywhere_unless_it_is_too_large(page, site, monkeypatch):
    async def drop(*contents):
        files = await page.evaluate_handle(
            """(contents) => {
                const data = new DataTransfer();
                for (const each of contents) data.items.add(new File([each], "dropped.csv"));
                return data;
            }""",
            contents,
        )
        await page.dispatch_event("aside", "drop", {"dataTransfer": files})

    monkeypatch.setattr(limits, "INPUT_BYTES", limits.MB)
    await open_chat(page, site)
    await drop("x" * (limits.MB + 1))
    await expect(page.get_by_role("alert")).to_contain_text("dropped.csv is over 1 MB")
    await drop("a", "b")
    await expect(page.get_by_role("alert")).to_contain_text("one file")
    await drop("name\nAnn\n")
    await expect(page.locator(".composer .chip")).to_have_text("dropped.csv")
    accepted = await page.locator("input[type=file]").get_attribute("accept")
    assert {".csv", ".txt", ".md", ".pdf", ".xlsx", ".parquet"} < set(accepted.split(","))


ANSWER = """__bold__ &amp; main.py https://example.invalid/a

| Name | Count |
|---|--:|
| a \\| b | 1 |"""


async def test_an_answer_is_drawn_copied_and_opened_wide(page, site, model):
    model.script = lambda _: ANSWER
    log = await open_chat(page, site)
    await say(page, "Show me")
    await expect(log.locator("strong")).to_have_text("bold")
    await expect(log.locator(".prose p")).to_contain_text("bold & main.py")
    await expect(log.get_by_role("link")).to_have_text(["https://example.invalid/a"])
    await expect(log.locator("td")).to_have_text(["a | b", "1"])
    await expect(log.locator("td").last).to_have_css("text-align", "end")

    for whose, text in ((".assistant", ANSWER), (".asked", "Show me")):
        assert await copied(page, button(log.locator(whose), "Copy")) == text
    await button(page, "Open wide").click()
    await expect(page.get_by_role("dialog").locator("td")).to_have_count(2)
    assert (await page.get_by_role("dialog").bounding_box())["width"] > 1200
    await page.keyboard.press("Escape")
    await expect(page.get_by_role("dialog")).to_have_count(0)


async def test_a_link_to_an_export_downloads_it_with_the_key_and_the_session(page, site, model):
    starts = coordinating(GREET)

    def script(request):
        if "<workflow-id>" not in request.prompt:
            return starts(request)
        run = request.prompt.split("<workflow-id>")[1].split("<")[0]
        export = f"runs/{run}/export/greet?format=csv"
        return f"[near]({export}) [far](/api/agents/main/{export}) [gone](runs/0/export/greet)"

    model.script = script
    log = await open_chat(page, site)
    await attach(page, PEOPLE)
    await say(page, "Greet them")
    for name in ("near", "far"):
        async with page.expect_download() as begun:
            await log.get_by_role("link", name=name).click()
        download = await begun.value
        assert download.suggested_filename.startswith("Greet-them-")
        assert "re: Hello Ann" in (await download.path()).read_text(encoding="utf-8")
    await log.get_by_role("link", name="gone").click()
    await expect(log.get_by_role("alert")).to_be_visible()

"""Which file a chat's message uses, and which kinds of file it takes."""

import asyncio

import pytest

from fanfold.testing import Error
from tests.data.documents import SCAN, docx, pdf
from tests.service.http.conftest import coordinating
from tests.support import ask, plan, specialist, until

MAIN = "/agents/main"
ECHO = plan(ask("echo", "Got ${input}"))


def script(request):
    if request.prompt.startswith("hang"):
        return asyncio.sleep(3600)
    if request.prompt.startswith("fail"):
        return Error(400)
    return coordinating(ECHO)(request)


def send(site, prompt, day=None, *, key=None, to=MAIN, **fields):
    files = {"prompt": (None, prompt)} | ({"file": (f"{day}.txt", day)} if day else {})
    headers = {"idempotency-key": key} if key else {}
    return site.user.post(f"{to}/chat", data=fields, files=files, headers=headers)


async def last_run(site):
    """The name of its file, and its input."""
    run = (await site.get(f"{MAIN}/workflows"))["workflows"][0]
    return run["input_file"], await site.get(f"/runs/{run['workflow_id']}/input")


def asked(model, prompt):
    return next(each.prompt for each in reversed(model.requests) if each.prompt.startswith(prompt))


@pytest.mark.parametrize("ending", ["fail", "hang"])
async def test_a_correction_uses_the_file_of_a_message_that_got_no_reply(site, model, ending):
    model.script = script
    await send(site, "go", "monday")
    unanswered = asyncio.create_task(send(site, ending, "tuesday"))
    await until(lambda: any(each.prompt.startswith(ending) for each in model.requests))
    if ending == "hang":
        await site.user.post(f"{MAIN}/stop")
    assert (await unanswered).is_error
    assert (await site.get(f"{MAIN}/history"))["attachment"]["file"] == "tuesday.txt"

    assert (await send(site, "correction")).json()["file"] == "tuesday.txt"
    assert await last_run(site) == ("tuesday.txt", "tuesday")
    assert '"tuesday"' in asked(model, "correction")


async def test_an_agent_without_workflows_reads_the_file_of_a_failed_message(serve, model):
    site = await serve({"helper.agent.md": specialist("helper", "builtin_endpoints: true\n")})
    model.script = script
    await send(site, "fail", "tuesday", to="/agents/helper")
    await send(site, "correction", to="/agents/helper")
    assert '"tuesday"' in asked(model, "correction")


async def test_a_message_that_is_sent_again_keeps_its_file_and_changes_no_other(site, model):
    model.script = coordinating(ECHO)
    await send(site, "go", "monday", key="first")
    model.script = lambda _: Error(400)
    await send(site, "again", key="second")
    model.script = coordinating(ECHO)
    await send(site, "go", "tuesday")

    await send(site, "again", key="second")
    assert await last_run(site) == ("monday.txt", "monday")
    assert '"monday"' in asked(model, "again")
    assert (await send(site, "go", "monday", key="first")).is_success
    assert (await send(site, "go", "friday", key="first")).status_code == 409
    await send(site, "next")
    assert await last_run(site) == ("tuesday.txt", "tuesday")


async def test_a_message_names_an_attachment_of_its_own_chat_or_none(site, model):
    model.script = coordinating(ECHO)
    await send(site, "go", "monday")
    monday = (await site.get(f"{MAIN}/history"))["messages"][0]["attachment"]
    await send(site, "go", "tuesday")
    await send(site, "earlier", attachment=monday)
    assert await last_run(site) == ("monday.txt", "monday")

    assert "file" not in (await send(site, "without", attachment="none")).json()
    assert len(await site.app.runs()) == 3
    assert (await send(site, "both", "friday", attachment=monday)).status_code == 400
    other = await site.admin.post(f"{MAIN}/chat", json={"prompt": "go", "attachment": monday})
    assert other.status_code == 400 and "not in this chat" in other.text


async def test_stop_spares_the_report_that_waits_behind_a_hung_turn(site, model):
    model.script = script
    run = await site.app.start(
        plan({"id": "w", "type": "wait", "duration": "PT1H"}), session="session-a", notify=True
    )
    hung = asyncio.create_task(send(site, "hang"))
    await until(lambda: model.count)
    await site.app.cancel(run, "enough")
    await until(lambda: len(site.app.turns.open("main", "session-a")) == 2)
    assert (await site.user.post(f"{MAIN}/stop")).json() == {"stopped": 1}
    await hung

    async def messages():
        return (await site.get(f"{MAIN}/history"))["messages"]

    assert (await until(messages))[-1]["text"] == "The run has **ended**."


def upload(site, name, content):
    return site.user.post(f"{MAIN}/chat", data={"prompt": "go"}, files={"file": (name, content)})


async def test_a_word_document_is_read(site, model):
    model.script = coordinating(ECHO)
    await upload(site, "lease.docx", docx("Lease", "The rent is due."))
    name, text = await last_run(site)
    assert name == "lease.docx" and "The rent is due." in text


async def test_a_scan_is_seen_page_by_page_and_never_taken_for_a_text(site, model):
    for content in (b"", b"%PDF-1.4 and no more"):
        assert (await upload(site, "damaged.pdf", content)).status_code == 400
    model.script = coordinating(ECHO)
    await upload(site, "scan.pdf", pdf(SCAN, SCAN))
    assert "has no text (scan.pdf)" in str(model.requests[-1].tool_results)

    model.script = coordinating(plan(ask("read", "Read it.", files=["${input.file}"])))
    await send(site, "look at it")
    assert await until(lambda: [len(each.images) for each in model.requests if each.images]) == [2]

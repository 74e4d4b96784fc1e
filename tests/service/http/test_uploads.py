import asyncio

from fanfold import limits
from tests.data.documents import SCAN, parquet, pdf, xlsx
from tests.service.http.conftest import KEY, coordinating
from tests.support import ask, plan

MAIN = "/agents/main"


def upload(client, name, content):
    return client.post(f"{MAIN}/chat", data={"prompt": "go"}, files={"file": (name, content)})


async def test_tables_and_documents_become_the_input(site, model, tmp_path):
    model.script = coordinating(plan(ask("echo", "Got ${input}")))
    for name, content, expected in (
        ("a.XLSX", xlsx([["n"], [1]]), '[{"n": 1}]'),
        ("a.parquet", parquet(tmp_path, "SELECT 1 AS n"), '[{"n": 1}]'),
        ("a.pdf", pdf("words"), "words"),
        ("a.md", b"words", "words"),
    ):
        await upload(client := site.client(KEY, name), name, content)
        (run,) = (await client.get(f"{MAIN}/workflows")).json()["workflows"]
        results = (await site.app.wait(run["workflow_id"]))["output"]["results"]
        assert results["echo"]["text"] == f"re: Got {expected}"


async def test_the_chat_says_what_was_left_out(site):
    await upload(client := site.client(KEY, "s"), "a.pdf", pdf("words", SCAN))
    asked, _ = (await client.get(f"{MAIN}/history")).json()["messages"]
    assert "(The attachment: page 2 has a scan or a picture in place of text)" in asked["text"]


async def test_costly_uploads_are_refused_and_the_server_goes_on(site, monkeypatch):
    monkeypatch.setattr(limits, "SANDBOX_BYTES", 100 * limits.MB)
    bomb = pdf(b"BT /F 9 Tf " + b"(x)Tj " * 5_000_000)
    replies = await asyncio.gather(*(upload(site.user, "a.pdf", bomb) for _ in range(3)))
    assert all(reply.is_client_error and "100 MB of memory" in reply.text for reply in replies)
    assert (await upload(site.user, "a.pdf", pdf("words"))).status_code == 200

import asyncio
import json
import socket
import sys
from contextlib import asynccontextmanager
from pathlib import Path

import httpx2
import pytest
import uvicorn
from fastapi import Response
from mcp.server.mcpserver import MCPServer

from fanfold import App
from fanfold.testing import Call
from tests.support import ask, plan, write_app

SKILL = {
    "skills/style/SKILL.md": "\ufeff---\nname: style\ndescription: House style.\n---\nBe brief.",
    "skills/style/references/terms.md": "Say run.",
    "skills/style/scripts/echo.py": "import os, sys; print(sys.argv[1:], os.getenv('MY_KEY'))",
    "skills/style/.env": "private",
    "notes.txt": "private",
}
SERVER = """
import os
from mcp.server.mcpserver import MCPServer
from mcp.server.mcpserver.exceptions import ToolError
from mcp.types import ToolAnnotations

server = MCPServer("wiki")

@server.tool(name="wiki.pid", annotations=ToolAnnotations(read_only_hint=True))
def pid() -> int:
    return os.getpid()

@server.tool()
def crash() -> None:
    os._exit(1)

@server.tool()
def refuse() -> None:
    raise ToolError("Give a page.")

@server.tool()
def ungranted() -> None: ...

server.run("stdio")
"""
WIKI = {"command": sys.executable, "args": ["wiki.py"], "tools": ["wiki.pid", "crash", "refuse"]}
STDIO = {"wiki.py": SERVER, "mcp.json": json.dumps({"servers": {"wiki": WIKI}})}


def calling(*calls):
    return lambda request: "|".join(request.tool_results) if request.tool_results else list(calls)


async def test_a_skill_is_named_at_first_and_read_or_run_on_demand(rig, monkeypatch):
    monkeypatch.setenv("MY_KEY", "hidden")
    script = calling(
        Call("load_skill", skill_name="style"),
        Call("read_skill_resource", skill_name="style", resource_name="references/terms.md"),
        Call("run_skill_script", skill_name="style", script_name="scripts/echo.py", args=["a b"]),
    )
    app = rig(script, files=SKILL)
    loaded, resource, printed = (await app.ask())["text"].split("|")
    assert "style: House style." in app.model.requests[0].instructions
    assert "Be brief." not in app.model.requests[0].instructions
    assert "Be brief." in loaded and "references/terms.md" in loaded
    assert (resource, printed.strip()) == ("Say run.", "['a b'] None")


@pytest.mark.parametrize("name", ["../../notes.txt", ".env", "link.txt"])
async def test_only_a_skills_own_files_can_be_read(rig, tmp_path, name):
    script = calling(Call("read_skill_resource", skill_name="style", resource_name=name))
    app = rig(script, files=SKILL)
    (tmp_path / "skills/style/link.txt").symlink_to(tmp_path / "notes.txt")
    assert "no such file" in (await app.converse()).text


async def test_a_skills_file_past_the_limit_is_not_read(rig):
    script = calling(Call("read_skill_resource", skill_name="style", resource_name="big.txt"))
    app = rig(script, files=SKILL | {"skills/style/big.txt": "x" * (2**20 + 1)})
    assert "larger than 1,048,576 bytes" in (await app.converse()).text


async def test_a_map_shares_one_server_process_and_one_scan_of_its_skill(
    model, tmp_path, monkeypatch
):
    model.script = calling(Call("wiki_pid"), Call("load_skill", skill_name="style"))
    scanned, rglob = [], Path.rglob
    async with App(write_app(tmp_path, STDIO | SKILL), env=model.env) as app:
        monkeypatch.setattr(Path, "rglob", lambda at, how: scanned.append(at) or rglob(at, how))
        status = await app.run(plan(ask("each", "Item ${item}", for_each="${input}")), [*range(70)])
    texts = [entry["result"]["text"] for entry in status["output"]["results"]["each"]]
    pid, _, skill = texts[0].partition("|")
    assert pid.isdigit() and "Be brief." in skill
    assert texts == texts[:1] * 70
    assert [path.name for path in scanned] == ["style"]
    assert "ungranted" not in model.requests[0].tools


async def test_a_servers_error_or_crash_fails_the_attempt_and_the_next_reconnects(rig):
    app = rig(lambda r: r.tool_results[0] if r.tool_results else Call(r.prompt), files=STDIO)
    before = await app.ask("wiki_pid")
    assert (await app.failure(app.ask("refuse"))).code == "subagent_tool_failed"
    assert "Give a page." in app.model.requests[-1].tool_results[0]
    assert app.usage.tool_mistakes == 1
    failure = await app.failure(app.ask("crash"))
    assert (failure.code, failure.severity) == ("mcp_server_unavailable", "transient")
    assert await app.ask("wiki_pid") != before


@asynccontextmanager
async def serving(port, seen, sessions=False):
    server = MCPServer("wiki")
    server.tool(name="search")(lambda: "found")
    inner = server.streamable_http_app()

    ids = []

    async def forget():
        async with httpx2.AsyncClient(trust_env=False) as http:
            url = f"http://127.0.0.1:{port}/mcp"
            (await http.delete(url, headers={"mcp-session-id": ids[-1]})).raise_for_status()

    async def app(scope, receive, send):
        headers = dict(scope.get("headers", ()))
        seen.append(headers.get(b"authorization"))
        ids.append(headers.get(b"mcp-session-id"))
        too_new = sessions and headers.get(b"mcp-protocol-version", b"") > b"2026"
        await (Response(status_code=400) if too_new else inner)(scope, receive, send)

    config = uvicorn.Config(app, "127.0.0.1", port, log_config=None, timeout_graceful_shutdown=1)
    http = uvicorn.Server(config)
    task = asyncio.create_task(http.serve())
    while not http.started:
        await asyncio.sleep(0.01)
    yield forget
    http.should_exit = True
    await task


@pytest.fixture
def port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


@pytest.fixture
def app(rig, port):
    wiki = {
        "url": f"http://127.0.0.1:{port}/mcp",
        "headers": {"Authorization": "Bearer wiki-token"},
    }
    return rig(calling(Call("search")), files={"mcp.json": json.dumps({"servers": {"wiki": wiki}})})


async def test_a_session_that_the_server_has_forgotten_costs_no_item(app, port):
    async with serving(port, [], sessions=True) as forget:
        await app.ask()
        await forget()
        envelopes = await asyncio.gather(*(app.ask() for _ in range(5)))
        await app.runner.close()
    assert {envelope["text"] for envelope in envelopes} == {"found"}


async def test_an_http_server_gets_its_headers_and_is_found_again_after_a_restart(app, port):
    for _ in range(2):
        assert (await app.failure()).code == "mcp_server_unavailable"
        async with serving(port, seen := []):
            assert (await app.ask())["text"] == "found"
        assert seen[-1] == b"Bearer wiki-token"


async def test_a_trial_stops_before_any_call_that_is_not_declared_read_only(tmp_path, model):
    calls = {
        "mcp read": Call("wiki_pid"),
        "skill read": Call("load_skill", skill_name="style"),
        "mcp": Call("crash"),
        "script": Call("run_skill_script", skill_name="style", script_name="scripts/echo.py"),
        # The address is not allowed either, so that nothing is sent whatever happens.
        "post": Call("web_request", url="https://other.invalid", method="POST"),
    }
    model.script = lambda request: "done" if request.tool_results else calls[request.prompt]
    web = {"agents.config.yaml": "system_tools: {web_request: {allowed_hosts: [one.invalid]}}"}
    async with App(write_app(tmp_path, SKILL | STDIO | web), env=model.env) as app:
        errors = [(await app.run(plan(ask("a", name)), sample=1))["error"] for name in calls]
    codes = [error and error["code"] for error in errors]
    assert codes == [None, None, *["workflow_trial_would_act"] * 3]

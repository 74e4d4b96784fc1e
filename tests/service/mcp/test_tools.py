import asyncio
import json
import subprocess
import sys
from pathlib import Path

import pytest
from mcp import MCPError

from fanfold.testing import Call, Error
from tests.service.mcp.conftest import ADMIN_KEY, RELEASE, refused, said, text
from tests.support import TOOLS, ask, call, specialist, until

OPERATING = ["get_workflow_status", "respond_to_workflow", "cancel_workflow"]
SLOW = {"id": "nap", "type": "wait", "duration": "PT1H"}

NOISY = '''
import os, subprocess, sys
from fanfold import workflow_tool

print("while importing")

@workflow_tool
def shout(args):
    """Write to standard output in each way."""
    print("printed", end="")
    os.write(1, b"written")
    subprocess.run([sys.executable, "-c", "print('from a child')"])
    return "heard"
'''


def held(model):
    """Makes the model answer only once the returned list has an entry."""
    released = []

    async def script(request):
        await until(lambda: released)
        return "at last"

    model.script = script
    return released


async def names(client):
    return [tool.name for tool in (await client.list_tools()).tools]


@pytest.mark.parametrize("transport", ["http", "stdio"])
async def test_exposed_workflows_are_listed_and_called(site, transport, version):
    site.write("tools/noisy.py", NOISY)
    site.workflow("noisy", {"id": "shout", "tool": "shout"})
    site.workflow("private", SLOW, mcp=False)
    garbage = []

    async def note(message):
        garbage.extend([message] if isinstance(message, Exception) else [])

    async with site.session(transport, version, message_handler=note) as client:
        tools = {tool.name: tool for tool in (await client.list_tools()).tools}
        assert set(tools) == {"slugify", "order_lookup", "release_notes", "noisy", *OPERATING}
        assert tools["noisy"].description == "Run the noisy workflow"
        assert tools["slugify"].input_schema["required"] == ["input"]
        assert tools["slugify"].input_schema["properties"]["input"]["type"] == "string"
        assert tools["release_notes"].input_schema["required"] == ["version", "changes"]

        assert await text(client, "noisy", {"input": ""}) == "heard"
        assert await text(client, "slugify", {"input": "Grüße, 世界!"}) == "grüsse-世界"
        order = await client.call_tool("order_lookup", {"input": "A-1001"})
        summary = {"id": "A-1001", "status": "shipped", "items": 2, "total_in_cents": 2449}
        assert json.loads(order.content[0].text) == order.structured_content == summary
        failure = await refused(client, "order_lookup", {"input": "none"})
        assert failure["code"] == "order_not_found"
        with pytest.raises(MCPError, match="Unknown tool"):
            await client.call_tool("private", {"input": ""})
    assert garbage == []


async def test_concurrent_calls_get_their_own_results(site):
    async with site.session() as client:
        calls = (text(client, "slugify", {"input": f"Post {n}"}) for n in range(20))
        assert await asyncio.gather(*calls) == [f"post-{n}" for n in range(20)]


async def test_wrong_arguments_are_named_and_start_nothing(site):
    async with site.session() as client:
        error = await refused(client, "release_notes", RELEASE | {"changes": [7]})
        assert "arguments.changes[0]" in error["message"]
        assert (await refused(client, "slugify", {}))["code"] == "input_invalid"
        assert await site.app.runs() == []


async def test_a_plans_result_is_what_its_last_tasks_give(site, model):
    model.script = lambda request: {"n": 1} if "count" in request.prompt else request.prompt
    first, second = ask("a", "${input}", "editor"), ask("b", "${a.result.text}!", "editor")
    counted = ask("c", "count", "editor", response_schema={"type": "object"})
    site.workflow("one", first, second)
    site.workflow("two", first, second, counted)
    words = {"type": "array", "items": {"$ref": "#/$defs/w"}, "$defs": {"w": {"type": "string"}}}
    site.workflow("array", ask("a", "${input.1}", "editor"), input_schema=words)
    async with site.session() as client:
        assert await text(client, "one", {"input": "hi"}) == "hi!"
        assert await said(client, "two", {"input": "hi"}) == {"b": "hi!", "c": {"n": 1}}
        assert await text(client, "array", {"input": ["x", "y"]}) == "y"


async def test_a_partial_result_says_what_is_missing(site, model):
    model.script = lambda request: Error(400, "private") if request.prompt == "bad" else "fine"
    lenient = {"continue_on_error": True}
    each = ask("each", "${item}", "explainer", for_each=["good", "bad"], execution=lenient)
    site.workflow("some", each, ask("sum", "${items}", "editor", reduce="${each.result}"))
    site.workflow("none", ask("only", "bad", "editor"))
    async with site.session() as client:
        reply = await said(client, "some", {"input": ""})
        assert (reply["status"], reply["result"]) == ("partial", "fine")
        assert [node["node_id"] for node in reply["missing"]] == ["each[1]"]
        error = await refused(client, "none", {"input": ""})
        assert error["node_id"] == "only"
        assert "private" not in str(error)


async def test_a_result_too_large_for_a_model_gives_way_to_its_size(site):
    async with site.session() as client:
        reply = await said(client, "slugify", {"input": "a" * 300_000})
        assert reply["result"] == {"omitted": True, "bytes": 300_002}
        assert reply["workflow_id"] in reply["next"]


async def test_a_long_run_reports_progress_then_gives_its_id(site, model, version, monkeypatch):
    # A beat is sent only if a whole one is left once the run is stored.
    monkeypatch.setattr("fanfold.service.mcp.tools.BEAT", 0.05)
    site.env["FANFOLD_MCP_WAIT"] = "1.5"
    site.workflow("slow", ask("think", "hard", "editor"))
    released, beats = held(model), []

    async def progress(*beat):
        beats.append(beat)

    async with site.session("http", version) as client:
        await site.app.run("slugify", "a")  # The first run takes longer, as it makes the store.
        reply = await said(client, "slow", {"input": ""}, progress_callback=progress)
        run = {"workflow_id": reply["workflow_id"]}
        assert reply["status"] == "running"
        assert beats[0] == (1, None, f"{run['workflow_id']}: 0 of 1 done")
        assert (await said(client, "get_workflow_status", run))["status"] == "running"
        released.append(True)
        await site.app.wait(run["workflow_id"])
        done = await said(client, "get_workflow_status", run | {"wait_seconds": 60})
        assert done == run | {"status": "completed", "result": "at last"}


async def test_a_server_that_stops_still_tells_a_waiting_caller_its_runs_id(site, version):
    site.workflow("slow", SLOW)
    async with site.session("http", version) as client:
        await client.list_tools()  # The client would otherwise do so after the call.
        calling = asyncio.create_task(said(client, "slow", {"input": ""}))
        [run] = await until(site.app.runs)
        site.server.should_exit = True
        assert (await calling)["workflow_id"] == run["workflow_id"]


async def test_a_run_can_be_canceled(site):
    async with site.session() as client:
        run = {"workflow_id": (await said(client, "release_notes", RELEASE))["workflow_id"]}
        assert await said(client, "cancel_workflow", run) == run | {"status": "canceled"}
        assert (await refused(client, "get_workflow_status", run))["code"] == "workflow_canceled"


async def test_runs_that_others_started_are_out_of_sight(site):
    async with site.session() as client:
        posted = await site.web.post("/workflow/release_notes/run", json=RELEASE)
        others = [
            await site.app.start("release_notes", RELEASE),
            await site.app.start("release_notes", RELEASE, session="mcp"),
            posted.json()["instanceId"],
        ]
        for run_id in others:
            await site.app.settle(run_id, asked=True)
            [request] = await site.app.pending(run_id)
            answer = {"request_id": request.request_id, "response": {"approved": True}}
            for tool, more in zip(OPERATING, ({}, answer, {}), strict=True):
                error = await refused(client, tool, {"workflow_id": run_id} | more)
                assert error["code"] == "not_found"
            assert await site.app.pending(run_id) == [request]


async def test_no_key_no_tools(site):
    listing = {"jsonrpc": "2.0", "id": 1, "method": "tools/list"}
    async with site.served():
        for headers in ({}, {"authorization": "Bearer not-the-right-key"}):
            async with site.http(headers) as http:
                reply = await http.post(site.server.mcp_url, json=listing)
                assert reply.status_code == 401
                assert "slugify" not in reply.text
        foreign = {"origin": "https://other.example"}
        reply = await site.web.post(site.server.mcp_url, json=listing, headers=foreign)
        assert reply.status_code == 403


async def test_an_owner_that_needs_the_admin_key_needs_it_for_its_tools(site, version):
    main = (site.root / "main.agent.md").read_text()
    endpoints = "builtin_endpoints: {mcp: true, http_auth: admin}\nworkflows:"
    site.write("main.agent.md", main.replace("workflows:", endpoints))
    async with site.session("http", version) as user, site.client(version, ADMIN_KEY) as admin:
        assert set(await names(admin)) - set(await names(user)) == {"main", "release_notes"}
        with pytest.raises(MCPError, match="Unknown tool"):
            await user.call_tool("main", {"prompt": "hi"})
        run = {"workflow_id": (await said(admin, "release_notes", RELEASE))["workflow_id"]}
        assert (await refused(user, "get_workflow_status", run))["code"] == "not_found"
        assert (await site.web.post("/workflow/release_notes/run", json=RELEASE)).status_code == 403


async def test_an_agent_is_a_tool_that_remembers_its_session(site, model):
    site.write("helper.agent.md", specialist("helper", "builtin_endpoints: {mcp: true}\n"))
    async with site.session() as client:
        first = await said(client, "helper", {"prompt": "one"})
        assert first["response"] == "re: one"
        await said(client, "helper", {"prompt": "two", "session_id": first["session_id"]})
        assert "re: one" in str(model.requests[-1].body)
        error = await refused(client, "helper", {"prompt": "x", "session_id": "a-web-session"})
        assert error["code"] == "input_invalid"


async def test_a_slow_agents_turn_outlives_the_call_and_is_paid_for_once(site, model):
    site.env["FANFOLD_MCP_WAIT"] = "0.3"
    site.write("helper.agent.md", specialist("helper", "builtin_endpoints: {mcp: true}\n"))
    released = held(model)
    async with site.session() as client:
        reply = await said(client, "helper", {"prompt": "think"})
        assert reply["status"] == "running"
        released.append(True)
        again = {"prompt": "think", "session_id": reply["session_id"]}

        async def response():
            return (await said(client, "helper", again)).get("response")

        assert await until(response) == "at last"
    assert model.count == 1


async def test_a_prompt_that_is_used_again_does_not_lose_its_second_turn(site, model, monkeypatch):
    site.env["FANFOLD_MCP_WAIT"] = "0.3"
    site.write("helper.agent.md", specialist("helper", "builtin_endpoints: {mcp: true}\n"))
    asked = {"prompt": "go on", "session_id": f"mcp-{'0' * 32}"}
    async with site.session() as client:

        async def response():
            return (await said(client, "helper", asked)).get("response")

        model.script = lambda request: "at once"
        with monkeypatch.context() as patch:
            patch.setattr("fanfold.service.chat.turns.UNCOLLECTED_SECONDS", 1)
            await until(response)
        released = held(model)
        assert not await response()
        await asyncio.sleep(1)
        assert not await response()
        released.append(True)
        assert await until(response) == "at last"
        history = await site.app.store.chats.last("helper", asked["session_id"], 10)
    assert [each.text for each in history] == ["go on", "at once", "go on", "at last"]


async def test_the_tool_calls_of_two_specialists_are_seen_live_by_node_and_attempt(site, model):
    site.env["FANFOLD_MCP_WAIT"] = "0.1"
    site.write("tools/peek.py", 'def peek() -> str:\n    """Look."""\n    return "seen"\n')
    site.workflow("pair", ask("a", "look", "explainer"), ask("b", "look", "editor"))
    released = held(model)
    finishing = model.script
    model.script = lambda request: finishing(request) if request.tool_results else Call("peek")
    async with site.session() as client:
        run_id = (await said(client, "pair", {"input": ""}))["workflow_id"]

        async def both():
            calls = [entry async for entry in site.app.logs(run_id, events=["tool_call"])]
            return calls if len(calls) == 2 else None

        seen = {(each["node_id"], each["attempt"], each["tool"]) for each in await until(both)}
        assert seen == {("a", 1, "peek"), ("b", 1, "peek")}
        assert (await site.app.find(run_id)).active
        released.append(True)


@pytest.mark.slow
def test_a_signal_stops_the_stdio_server_while_its_input_is_open(site):
    command = [Path(sys.executable).with_name("fanfold"), "mcp", "--app", site.root]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as server:
        server.stdin.write(b'{"jsonrpc": "2.0", "id": 1, "method": "ping"}\n')
        server.stdin.flush()
        assert json.loads(server.stdout.readline())["id"] == 1
        server.terminate()
        assert server.wait(30) == 130


async def test_a_result_that_looks_like_a_failure_or_an_envelope_comes_whole(site):
    site.write("tools/basics.py", TOOLS)
    site.workflow(
        "same", call("same", "echo", {"value": "${input}"}), input_schema={"type": "object"}
    )
    async with site.session() as client:
        for value in (
            {"failed": True, "error_code": "none"},
            {"omitted": True, "bytes": 27},
            {"agent": "Ann", "text": "hello", "data": 1},
            {"workflow_id": "w", "status": "waiting", "error": "none"},
        ):
            assert await said(client, "same", value) == value

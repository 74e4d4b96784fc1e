import base64
import json
import re

import pytest

from fanfold.testing import Call
from tests.support import ask, call, plan, specialist, until

pytest.importorskip("azure_functions_runtime", reason="Azure Functions needs Python 3.13")
from tests.service.functions.host import KEY, MASTER_KEY, OPERATOR_KEY

CHAT = "builtin_endpoints: true\n"
SAVED = {
    "workflows/shout.json": json.dumps({"description": "Shout.", **plan(ask("a", "${input}"))})
}


def guarded(mode):
    return specialist(mode, f"builtin_endpoints: {{debug_chat_ui: true, http_auth: {mode}}}\n")


def on_route(route, mode):
    args = f"{{route: '{route}', http_auth: {mode}}}"
    return specialist(mode, f"trigger: {{type: http_trigger, args: {args}}}\n")


async def start(host, *tasks):
    response = await host.request("POST", "runs", {"plan": plan(*tasks)})
    assert response.status_code == 202, response.text
    return response.json()["workflow_id"]


async def test_each_route_of_the_api_has_exactly_one_function(open_host):
    host = await open_host(SAVED, keys=CHAT)
    paths = (await host.request("GET", "openapi.json")).json()["paths"]
    # The host keeps failed messages in a queue of its own.
    paths = {path: methods for path, methods in paths.items() if "/set-aside" not in path}
    assert len(paths) > 30
    for path, methods in paths.items():
        for method in methods:
            assert len(host.routed(method.upper(), re.sub(r"\{\w+\}", "x", path))) == 1, path


async def test_the_page_and_its_files_need_no_key(open_host):
    host = await open_host(keys=CHAT)
    for page in ("console/", "agents/main", "agents/main/"):
        html = (await host.request("GET", page, key=None)).text
        files = re.findall(r'(?:src|href)="/api/([^"]+)"', html)
        assert files
        for file in files:
            assert (await host.request("GET", file, key=None)).status_code == 200
    assert (await host.request("GET", "health", key=None)).json() == {"status": "healthy"}


async def test_only_handlers_that_may_steer_runs_get_the_durable_client(open_host):
    files = {"plain.agent.md": specialist("plain", CHAT), "hook.agent.md": on_route("h", "admin")}
    host = await open_host(files, keys=CHAT)
    assert {name for name, bindings in host.bindings.items() if "client" in bindings} == {
        "fanfold-chat-main",
        "fanfold-mcp-main",
        "fanfold-jobs",
        "fanfold-runs",
        "fanfold-tune",
        "fanfold-upkeep",
    }
    assert not host.bindings["fanfold-runs"]["client"].get("taskHub")
    reply = await host.request("POST", "agents/plain/chat", {"prompt": "hi"})
    assert reply.json()["response"] == "re: hi"


async def test_each_agent_is_behind_the_key_that_it_asks_for(open_host):
    modes = {"anonymous": [200] * 3, "function": [401, 200, 200], "admin": [401, 401, 200]}
    modes["entra"] = [401] * 3
    host = await open_host(
        {f"{mode}.agent.md": guarded(mode) for mode in modes}
        | {f"on_{mode}.agent.md": on_route(f"hooks/{mode}", mode) for mode in modes},
        WEBSITE_AUTH_ENABLED="True",
    )
    for mode, expected in modes.items():
        for path in (f"agents/{mode}/chat", f"hooks/{mode}"):
            replies = [
                await host.request("POST", path, {"prompt": "hi"}, key=key)
                for key in (None, KEY, MASTER_KEY)
            ]
            assert [reply.status_code for reply in replies] == expected, path

    principal = base64.b64encode(b'{"auth_typ": "aad", "claims": []}').decode()
    for origin, status in (("https://app.example", 200), ("https://elsewhere.example", 403)):
        headers = {"x-ms-client-principal": principal, "origin": origin}
        reply = await host.request("POST", "hooks/entra", key=None, headers=headers)
        assert reply.status_code == status


async def test_an_open_route_that_overlaps_a_guarded_one_does_not_open_it(open_host, model):
    host = await open_host({"any.agent.md": on_route("{area}/{*rest}", "anonymous")}, keys=CHAT)
    for path in ("runs", "agents/main/chat"):
        assert host.routed("POST", f"/api/{path}")[0] == "any"
        reply = await host.request("POST", path, {"prompt": "hi"}, key="not-a-key")
        assert reply.status_code == 401
    assert not model.requests


@pytest.mark.parametrize("settings", [{}, {"FANFOLD_ADMIN_KEY": OPERATOR_KEY}])
async def test_logs_and_other_sessions_runs_are_for_the_named_admin_key(open_host, settings):
    host = await open_host(**settings)
    run_id = await start(host, call("a", "echo"))
    await host.app.wait(run_id, 30)
    assert (await host.request("GET", f"runs/{run_id}", session="other")).status_code == 404
    assert (await host.request("GET", f"runs/{run_id}/logs")).status_code == 403
    logs = await host.request("GET", f"runs/{run_id}/logs", key=OPERATOR_KEY, session="other")
    assert logs.status_code == (200 if settings else 404)
    assert ("node_completed" in logs.text) == bool(settings)


async def test_a_run_is_answered_canceled_and_resumed_over_http(open_host):
    host = await open_host()
    approval = {"id": "ok", "type": "approval", "prompt": "Go?"}
    run_id = await start(host, approval, ask("after", "Go.", depends_on=["ok"]))

    async def status():
        return (await host.request("GET", f"runs/{run_id}")).json()

    await until(lambda: host.app.pending(run_id))
    assert "run_started" in (await host.request("GET", f"runs/{run_id}/events")).text
    await host.request("POST", f"runs/{run_id}/cancel", {})
    assert (await status())["runtime_status"] == "Canceled"
    await host.request("POST", f"runs/{run_id}/resume", {})
    [request] = await until(lambda: host.app.pending(run_id))
    answer = {"response": {"approved": True}}
    await host.request("POST", f"runs/{run_id}/requests/{request.request_id}", answer)
    await host.app.wait(run_id, 30)
    assert (await status())["output"]["results"]["after"]["text"] == "re: Go."


async def test_a_chat_is_told_of_its_runs_end_without_a_timer(open_host, model):
    def script(request):
        if "start_workflow" not in request.tools:
            return "It has ended."
        return "On it." if request.tool_results else Call("start_workflow", plan(call("a", "echo")))

    async def told():
        history = await host.request("GET", "agents/main/history")
        return history.json()["messages"][-1]["text"] == "It has ended."

    model.script = script
    host = await open_host(keys=CHAT)
    stream = await host.request("POST", "agents/main/chatstream", {"prompt": "Work."})
    assert '"done"' in stream.text
    await until(told)

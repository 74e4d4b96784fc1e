import json

import httpx2

from fanfold import limits
from fanfold.service.http import create_api
from fanfold.testing import Error, Reply
from tests.service.http.conftest import ADMIN_KEY, KEY, Gate, events_in
from tests.support import ask, call, plan, until

ECHO = plan(call("echo", "echo", {"value": "${input}"}))
MAP = plan(
    ask("look", "at ${item}", for_each="${input}", execution={"continue_on_error": True}),
    ask("sum", "${items}", "writer", reduce="${look.result}"),
)
APPROVAL = plan(
    {"id": "ok", "type": "approval", "prompt": "Go?"},
    call("then", "echo", {"value": "${ok.result.comment}"}),
)


def refusing_bad(request):
    return Error(400, "provider secret") if request.prompt == "at bad" else "fine"


async def test_a_plan_or_a_name_starts_a_run_that_its_link_reports_on(serve):
    site = await serve({"workflows/repeat.json": json.dumps({"description": "Echo.", **ECHO})})
    for what in (ECHO, "repeat"):
        reply = await site.user.post("/runs", json={"plan": what, "input": "héllo"})
        assert reply.status_code == 202
        await site.app.settle(reply.json()["workflow_id"])
        status = await site.get(site.origin + reply.headers["location"])
        assert status["output"]["results"] == {"echo": "héllo"}


async def test_a_bad_plan_is_refused_with_each_problem_and_its_place(site):
    reply = await site.user.post("/runs", json={"plan": plan(ask("a", "x", "outsider"))})
    assert reply.status_code == 400
    assert [each["path"] for each in reply.json()["problems"]] == ["tasks[0].agent"]
    assert (await site.get("/runs"))["runs"] == []


async def test_an_idempotency_key_gives_one_run_and_refuses_other_work(site):
    def start(client, input=1):
        body = {"plan": ECHO, "input": input}
        return client.post("/runs", json=body, headers={"idempotency-key": "order-1"})

    for client in (site.user, site.admin, site.client(KEY)):
        assert (await start(client)).json() == (await start(client)).json()
        assert (await start(client, 2)).status_code == 409
    assert len(await site.app.runs()) == 3


async def test_another_sessions_run_is_absent_on_every_route_and_the_admin_sees_it(site):
    run = await site.run(APPROVAL)
    other = site.client(KEY, "session-b")
    paths = (await site.get("/openapi.json"))["paths"]
    routes = [(m, p) for p, methods in paths.items() if "{workflow_id}" in p for m in methods]
    assert len(routes) > 20
    request = (await site.get(f"/runs/{run}"))["pending"][0]["request_id"]
    for method, path in routes:
        url = site.origin + path.format(
            workflow_id=run, task="ok", node_id="ok", request_id=request, before=run
        )
        reply = await other.request(method, url, params={"task": "ok"})
        assert (reply.status_code, reply.json()) == (404, {"error": f"no run has the id {run!r}"})
    assert (await other.get("/runs")).json()["runs"] == []
    (listed,) = (await site.admin.get("/runs")).json()["runs"]
    assert (listed["workflow_id"], listed["waiting"]) == (run, True)


async def test_the_list_is_paged_newest_first(site):
    runs = [await site.run(ECHO, number) for number in range(3)]
    first = await site.get("/runs", limit=2)
    rest = await site.get("/runs", limit=2, before=first["next"])
    assert [each["workflow_id"] for each in first["runs"] + rest["runs"]] == runs[::-1]
    assert rest["next"] is None


async def test_a_large_result_is_a_link_to_its_pages(site):
    rows = [f"{number}{'x' * 1000}" for number in range(150)]
    run = await site.run(
        plan(call("rows", "echo", {"value": "${item}"}, for_each="${input}")), rows
    )
    href = site.origin + (await site.get(f"/runs/{run}"))["output"]["results"]["rows"]["href"]
    first = await site.get(href)
    rest = await site.get(href, start=first["next"])
    assert [entry["result"] for entry in first["result"] + rest["result"]] == rows
    assert (rest["total"], rest["next"]) == (150, None)


async def test_progress_states_and_nodes_lead_to_a_failed_item(site, model):
    model.script = refusing_bad
    run = await site.run(MAP, ["a", "bad", "c"])
    look, total = (await site.get(f"/runs/{run}/progress"))["tasks"]
    assert (look["items"], look["counts"]["failed"], total["needs"]) == (3, 1, ["look"])
    assert (await site.get(f"/runs/{run}/states/look"))["states"] == "cfc"
    assert (await site.get(f"/runs/{run}/states/look", start=1, limit=1))["states"] == "f"
    assert (await site.get(f"/runs/{run}/nodes", task="look", limit=2))["next"] == 2

    (failed,) = (await site.get(f"/runs/{run}/nodes", task="look", state="failed"))["nodes"]
    node = await site.get(f"/runs/{run}/nodes/{failed['node_id']}")
    assert [(a["given"], a["outcome"]) for a in node["attempts"]] == [("at bad", "failed")]
    (final,) = (await site.get(f"/runs/{run}/nodes", task=total["levels"][0]["task"]))["nodes"]
    assert (await site.get(f"/runs/{run}/nodes/{final['node_id']}"))["result"]["text"] == "fine"
    for absent in ("look[3]", "look[", "look.1", "sum[0]", "nothing"):
        assert (await site.user.get(f"/runs/{run}/nodes/{absent}")).status_code == 404


async def test_only_the_admins_logs_hold_what_a_provider_or_a_tool_said(site, model):
    model.script = refusing_bad
    broken = call("broken", "fail", execution={"continue_on_error": True})
    run = await site.run(plan(*MAP["tasks"], broken), ["a", "bad"])
    for path in ("", "/progress", "/events", "/nodes?task=look", "/nodes/look[1]", "/nodes/broken"):
        reply = await site.user.get(f"/runs/{run}{path}")
        assert reply.status_code == 200
        assert "provider secret" not in reply.text and "private detail" not in reply.text
    assert (await site.user.get(f"/runs/{run}/logs")).status_code == 403
    logs = (await site.admin.get(f"/runs/{run}/logs")).text
    assert "provider secret" in logs and "private detail" in logs


async def test_events_arrive_as_they_happen_and_resume_from_an_id(site, model):
    gate = Gate()
    model.script = gate.holding("fine")
    run = await site.start(plan(ask("a", "x"), call("b", "echo", depends_on=["a"])))
    seen = []
    async with site.user.stream("GET", f"/runs/{run}/events") as reply:
        async for line in reply.aiter_lines():
            seen += events_in(line)
            gate.open = any(event["type"] == "node_started" for event in seen)
    assert [(e["type"], e.get("node_id"), e.get("attempt")) for e in seen] == [
        ("run_started", None, None),
        *((type, "a", 1) for type in ("node_started", "model_request", "node_completed")),
        *((type, "b", 1) for type in ("node_started", "tool_call", "node_completed")),
        ("run_stopped", None, None),
    ]
    last = {"last-event-id": str(seen[2]["seq"])}
    assert events_in((await site.user.get(f"/runs/{run}/events", headers=last)).text) == seen[3:]


async def test_a_host_that_cannot_stream_is_given_the_events_so_far(site):
    run = await site.run(APPROVAL)
    transport = httpx2.ASGITransport(create_api(site.app, streaming=False))
    async with httpx2.AsyncClient(transport=transport, base_url="http://localhost") as client:

        async def types():
            reply = await client.get(f"/api/runs/{run}/events", params={"code": ADMIN_KEY})
            return [event["type"] for event in events_in(reply.text)]

        assert await types() == ["run_started", "node_started", "node_waiting"]


async def test_cancel_resume_and_terminate(site, model):
    model.script = Gate().holding("never")
    run = await site.start(plan(ask("a", "x")))

    async def after(action, **body):
        reply = await site.user.post(f"/runs/{run}/{action}", json=body or None)
        return reply.json().get("runtime_status", reply.status_code)

    assert await after("cancel", reason="wrong input") == "Canceled"
    assert (await site.get(f"/runs/{run}"))["output"]["reason"] == "wrong input"
    assert await after("resume") == "Running"
    assert await after("terminate") == "Terminated"
    assert await after("resume") == 409


async def test_only_the_admin_raises_a_budget(serve, model):
    site = await serve(max_tokens=100)
    model.script = lambda _: Reply("long", usage=(100, 100))
    run = await site.run(plan(ask("a", "x"), ask("b", "${a.result}")))
    more = {"max_tokens": 1000}
    assert (await site.user.post(f"/runs/{run}/resume", json=more)).status_code == 403
    assert (await site.get(f"/runs/{run}"))["runtime_status"] == "Suspended"
    await site.admin.post(f"/runs/{run}/resume", json=more)
    assert (await site.app.wait(run))["runtime_status"] == "Completed"


async def test_an_answer_must_fit_and_counts_once(site):
    run = await site.run(APPROVAL)
    (request,) = await until(lambda: site.app.pending(run))
    url = f"/runs/{run}/requests/{request.request_id}"
    assert (await site.user.post(url, json={"response": {"approved": "yes"}})).status_code == 400
    yes = {"response": {"approved": True, "comment": "fine"}}
    assert (await site.user.post(url, json=yes)).status_code == 200
    assert (await site.user.post(url, json=yes)).status_code == 409
    assert (await site.app.wait(run))["output"]["results"]["then"] == "fine"


async def test_a_caller_who_drops_the_session_is_told_to_send_it(site):
    reply = await site.client(KEY).get(f"/runs/{await site.run(APPROVAL)}")
    assert reply.status_code == 404
    assert "x-ms-session-id" in reply.json()["error"]


async def test_a_flood_of_starts_is_refused_while_reading_and_the_admin_go_on(site, monkeypatch):
    monkeypatch.setattr(limits, "REQUEST_BURST", 2)
    monkeypatch.setattr(limits, "REQUESTS_PER_SECOND", 0.01)
    replies = [await site.user.post("/runs", json={"plan": APPROVAL}) for _ in range(3)]
    assert [reply.status_code for reply in replies] == [202, 202, 429]
    assert len((await site.get("/runs"))["runs"]) == 2
    assert (await site.admin.post("/runs", json={"plan": APPROVAL})).status_code == 202


async def test_an_item_shows_its_source_through_a_chain_and_a_failure_its_remedy(site):
    tasks = plan(
        call("first", "echo", {"value": "${item.id}"}, for_each="${input}"),
        call("second", "fail", for_each="${first.result}"),
    )
    run = await site.run(tasks, [{"id": 7, "title": "unused"}])
    node = await site.get(f"/runs/{run}/nodes/second[0]")
    assert node["source"] == {"id": 7, "title": "unused"}
    remedy = (await site.get(f"/runs/{run}/progress"))["remedy"]
    assert node["remedy"] == remedy == "Fix the tool, then resume."

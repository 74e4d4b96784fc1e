"""The tables, failures, times and states that the page is drawn from."""

import asyncio
from datetime import datetime

import pytest

from fanfold import App
from fanfold.testing import Error
from tests.service.helpers import QUEUE, backdate
from tests.service.http.conftest import Gate
from tests.support import ask, call, plan, until, write_app

LOOK = ask("look", "at ${item}", for_each="${input}", execution={"continue_on_error": True})
ASK = {"id": "ok", "type": "approval", "prompt": "Go?", "depends_on": ["look"]}


def refusing_bad(request):
    return Error(400, "provider secret") if request.prompt == "at bad" else f"re: {request.prompt}"


async def tasks_of(app, run):
    return {task["id"]: task for task in (await app.progress(run))["tasks"]}


async def test_a_table_has_each_item_beside_its_answer_through_a_chain(site, model):
    model.script = refusing_bad
    again = call("again", "echo", {"value": "${item.result.text}"}, for_each="${look.result}")
    run = await site.run(plan(LOOK, again), ["Größe", "bad", "c"])

    async def table(**query):
        return await site.get(f"/runs/{run}/table/again", **query)

    first = await table(limit=1)
    assert first == {
        "rows": [
            {
                "index": 0,
                "source": "Größe",
                "answer": "re: at Größe",
                "status": "completed",
                "error": None,
            }
        ],
        "total": 3,
        "matched": 3,
        "next": 1,
    }
    for query, indexes in (
        ({"start": 1}, [1, 2]),
        ({"start": 9}, []),
        ({"search": "GRÖSSE re:"}, [0]),
        ({"search": "answer"}, []),
        ({"status": "completed"}, [0, 2]),
        ({"error": "workflow_upstream_failed"}, [1]),
        ({"error": "subagent_timeout"}, []),
    ):
        page = await table(**query)
        assert ([row["index"] for row in page["rows"]], page["next"]) == (indexes, None)


async def test_a_page_of_large_rows_is_short_and_only_an_array_has_a_table(site):
    run = await site.run(plan(call("a", "echo", {"value": "text"})), ["x" * 600_000] * 3)
    page = await site.get(f"/runs/{run}/table/input")
    assert (len(page["rows"]), page["next"]) == (2, 2)
    for name in ("a", "a[0]", "nothing"):
        assert (await site.user.get(f"/runs/{run}/table/{name}")).status_code == 404


async def test_failures_are_counted_by_task_and_cause_without_private_text(site, model):
    model.script = refusing_bad
    broken = call("broken", "fail", execution={"continue_on_error": True})
    run = await site.run(plan(LOOK, broken), ["bad", "a", "bad"])
    causes = (await site.get(f"/runs/{run}/failures"))["causes"]
    assert [(each["task"], each["count"], each["label"]) for each in causes] == [
        ("look", 2, "failed at the provider"),
        ("broken", 1, "raised"),
    ]
    told = str([causes, await site.get(f"/runs/{run}/table/look", status="failed")])
    assert "HTTP 400" in told and "secret" not in told and "private" not in told


async def test_a_search_of_runs_pages_and_sees_only_the_sessions_own(site, monkeypatch):
    monkeypatch.setattr("fanfold.service.run_search.SEARCHED_AT_ONCE", 2)
    for title in ("Old  report\n", "x" * 500, None):
        await site.user.post("/runs", json={"plan": plan(call("a", "echo")), "title": title})
    await site.app.start(plan(call("a", "echo")), title="Another session's report")
    titles = [each["title"] for each in (await site.get("/runs"))["runs"]]
    assert titles == ["a", "x" * 97 + "...", "Old report"]
    first = await site.get("/runs", search="report")
    rest = await site.get("/runs", search="report", before=first["next"])
    assert (first["runs"], [each["title"] for each in rest["runs"]]) == ([], ["Old report"])


async def test_runs_are_filtered_by_date_file_and_code(site, model):
    model.script = refusing_bad
    for day, file, items in ((1, "a.csv", ["x"]), (2, "B.csv", ["x", "bad"]), (3, None, ["bad"])):
        run = (await site.app.run(plan(LOOK), items, title=str(day), file=file))["workflow_id"]
        await backdate(site.app, run, datetime(2026, 3, day, 12))
    for query, titles in (
        ({"since": "2026-03-02"}, "32"),
        ({"until": "2026-03-02"}, "21"),
        ({"since": "2026-03-01T13:00", "until": "2026-03-03T11:00"}, "2"),
        ({"search": "2026-03-01"}, "1"),
        ({"file": "b.CSV"}, "2"),
        ({"error": "workflow_subagent_execution_failed"}, "32"),
        ({"error": "workflow_all_items_failed"}, "3"),
        ({"error": "workflow_"}, ""),
        ({"search": "http 400", "state": "partial"}, "2"),
    ):
        found = (await site.admin.get("/runs", params=query)).json()["runs"]
        assert "".join(each["title"] for each in found) == titles, query
    assert (await site.get("/runs", file="csv"))["runs"] == []
    refused = await site.admin.get("/runs", params={"since": "3/2/2026"})
    assert (refused.status_code, refused.json()["problems"][0]["path"]) == (400, "since")


@pytest.mark.slow
async def test_only_the_admin_resends_a_message_and_two_requests_send_it_once(serve, model):
    site = await serve(keys=QUEUE)
    model.script = Gate().holding("never")
    queue = site.app.store.queues.open("unheard")
    await queue.send(b"1")
    [message] = await queue.receive(1)
    await queue.set_aside(message, "trigger_failed", "It failed.")
    await site.app.store.runs.database.execute("UPDATE queued SET queue = 'jobs'")
    for action in ("resend", "discard"):
        assert (await site.user.post(f"/set-aside/{message.id}/{action}")).status_code == 403
    assert (await site.user.get(f"/set-aside/{message.id}/fate?queue=jobs")).status_code == 403
    twice = [site.admin.post(f"/set-aside/{message.id}/resend") for _ in range(2)]
    assert sorted(reply.status_code for reply in await asyncio.gather(*twice)) == [200, 404]
    assert (await site.admin.get("/set-aside")).json() == {"messages": []}


async def test_a_finished_map_keeps_its_times_through_a_restart_and_a_resume(tmp_path, model):
    async with App(write_app(tmp_path), env=model.env) as app:
        run = await app.start(plan(LOOK, ASK), ["a", "b"])
        await app.settle(run, 30, asked=True)
        before = (await tasks_of(app, run))["look"]
    async with App(tmp_path, env=model.env) as app:
        await app.drive(await app.find(run))
        await app.cancel(run)
        await app.resume(run)
        [request] = await until(lambda: app.pending(run))
        await app.respond(run, request.request_id, {"approved": True})
        assert (await app.wait(run))["runtime_status"] == "Completed"
        assert (await tasks_of(app, run))["look"] == before


async def test_time_in_which_a_run_was_stopped_is_not_counted(site, model):
    model.script = refusing_bad
    app, run = site.app, await site.run(plan(LOOK, ASK), ["a", "bad"])
    await app.cancel(run)
    stopped, first = await app.progress(run), (await tasks_of(app, run))["look"]
    await asyncio.sleep(0.3)
    await app.resume(run)

    async def retried():
        return ((await tasks_of(app, run))["look"]["ended"] or 0) > first["ended"]

    await until(retried)
    await app.cancel(run)
    canceled = await app.progress(run)
    await app.terminate(run)
    assert (await app.progress(run))["seconds"] == canceled["seconds"] > stopped["seconds"]
    record, second = await app.find(run), (await tasks_of(app, run))["look"]
    assert canceled["seconds"] <= record.ended - record.created - 0.3
    retry = second["ended"] - second["started"]
    assert second["seconds"] == pytest.approx(first["seconds"] + retry, abs=0.01)


async def test_a_half_done_map_is_stopped_and_one_with_failures_is_partial(site, model):
    held = Gate().holding("never")
    model.script = lambda request: (held if "slow" in request.prompt else refusing_bad)(request)
    app, run = site.app, await site.start(plan(LOOK, ASK), ["a", "bad", "slow"])

    async def two_ended():
        counts = (await app.progress(run))["counts"]
        return counts["completed"] and counts["failed"]

    await until(two_ended)
    await app.cancel(run)
    assert [task["state"] for task in (await tasks_of(app, run)).values()] == ["stopped", "pending"]
    model.script = refusing_bad
    await app.resume(run)
    await app.settle(run, 30, asked=True)
    assert (await tasks_of(app, run))["look"]["partial"]
    assert (await site.get(f"/runs/{run}/nodes/look"))["partial"]


async def test_after_a_retry_a_reduce_lists_only_the_calls_that_its_result_is_made_of(site, model):
    def first(request):
        # A batch of several is refused, so that the reduce needs more than one level.
        if request.prompt.startswith("sum") and request.prompt.count("re: at") > 1:
            return Error(400, "maximum context length", code="context_length_exceeded")
        return "part" if request.prompt.startswith("sum") else refusing_bad(request)

    model.script = first
    total = ask("sum", "sum ${items}", "writer", reduce="${look.result}")
    run = await site.run(plan(LOOK, total), ["a", "bad", "c", "d"])
    assert [each["calls"] for each in (await tasks_of(site.app, run))["sum"]["levels"]] == [3, 1]

    model.script = lambda _: "fine"
    await site.app.resume(run)
    await site.app.wait(run)
    assert (await tasks_of(site.app, run))["sum"]["levels"] == [{"task": "sum.1", "calls": 1}]
    for level, calls in (("sum.1", ["sum.1[0]"]), ("sum.2", [])):
        listed = (await site.get(f"/runs/{run}/nodes", task=level))["nodes"]
        assert [each["node_id"] for each in listed] == calls

import pytest

from fanfold import Conflict
from fanfold.testing import Error
from tests.scripts import (
    CONTINUE,
    KEEP_ANSWERS,
    holding,
    prompts,
    published,
    reached,
    refusing,
    results,
    resumed,
)
from tests.support import MAIN, ask, call, plan, until

EACH = ask("each", "${item}", for_each="${input}")
REPORT = plan(
    EACH | {"execution": CONTINUE},
    ask("all", "${items}", "writer", reduce="${each.result}"),
    call("out", "publish", {"text": "${all.result.text}"}),
    ask("aside", "aside"),
)


@pytest.mark.durability
async def test_a_partial_run_redoes_its_failures_and_what_depends_on_them(app, model):
    model.script = refusing(bad := {"4", "9"})
    partial = await app.run(REPORT, list(range(12)))
    bad.clear()
    before = model.count
    status = await resumed(app, partial)
    assert sorted(prompts(model)[before:-1]) == ["4", "9"]
    assert (status["partial"], status["missing"], status["counts"]["completed"]) == (False, [], 15)
    assert status["usage"]["total_tokens"] > partial["usage"]["total_tokens"]
    stale, fresh = published(app)
    assert "missing" in stale["text"] and "missing" not in fresh["text"]
    assert stale["key"] != fresh["key"]


async def test_a_resume_that_mends_nothing_buys_no_new_report(app, model):
    model.script = refusing({"4"})
    partial = await app.run(REPORT, list(range(6)))
    before = model.count
    status = await resumed(app, partial)
    assert prompts(model)[before:] == ["4"]
    assert (results(status), status["counts"]) == (results(partial), partial["counts"])
    assert len(published(app)) == 1


async def test_a_stale_report_is_not_shown_when_the_new_one_fails(app, model):
    model.script = refusing({"4"})
    partial = await app.run(REPORT, list(range(6)))
    model.script = lambda request: Error(400) if "writer" in request.instructions else "ok"
    status = await resumed(app, partial)
    assert results(status)["all"]["failed"]
    assert "out" not in results(status)


@pytest.mark.durability
async def test_a_map_over_an_array_that_changed_drops_its_old_items(app, model):
    model.script = refusing(bad := {"try"})
    partial = await app.run(
        plan(
            ask("try", "try", execution=CONTINUE),
            call("each", "echo", {"value": "${item}"}, for_each=["${try.result}"]),
        )
    )
    bad.clear()
    status = await resumed(app, partial)
    assert results(status)["each"][0]["result"] == {"agent": "analyst", "text": "try"}
    assert status["counts"]["completed"] == 2


@pytest.mark.durability
async def test_cancel_keeps_what_is_done_and_resume_does_the_rest(app, model):
    model.script = holding(held := {"9"})
    run = await app.start(plan(EACH), list(range(10)))
    await until(lambda: reached(app, run, completed=9, running=1))
    await until(lambda: "9" in prompts(model))
    await app.cancel(run, "enough")
    await until(lambda: all(request.finished for request in model.requests))
    canceled = await app.wait(run)
    assert (canceled["runtime_status"], canceled["output"]["reason"]) == ("Canceled", "enough")
    assert [e["status"] for e in results(canceled)["each"]] == ["completed"] * 9 + ["pending"]
    assert canceled["counts"]["running"] == 0
    held.clear()
    assert (await resumed(app, canceled))["counts"]["completed"] == 10
    assert prompts(model)[10:] == ["9"]


@pytest.mark.durability
async def test_a_terminated_or_complete_run_cannot_be_resumed(app):
    waiting = await app.start(plan({"id": "w", "type": "wait", "duration": "PT1H"}))
    await app.terminate(waiting)
    assert (await app.wait(waiting))["runtime_status"] == "Terminated"
    complete = (await app.run(plan(call("a", "echo"))))["workflow_id"]
    for run in (waiting, complete):
        with pytest.raises(Conflict):
            await app.resume(run)
    with pytest.raises(Conflict, match="already Completed"):
        await app.cancel(complete)


async def test_spent_quota_suspends_instead_of_burning_through_the_items(open_app, model):
    app = await open_app(max_parallelism=2)
    spent = Error(429, "You exceeded your current quota.", code="insufficient_quota")
    model.script = lambda request: spent if request.number > 5 else "ok"
    status = await app.run(plan(EACH | {"execution": CONTINUE}), list(range(40)))
    assert (status["runtime_status"], status["counts"]["failed"]) == ("Suspended", 0)
    assert model.count <= 7
    model.script, before = lambda request: "ok", model.count
    assert (await resumed(app, status))["counts"]["completed"] == 40
    assert model.count - before == 35


@pytest.mark.durability
async def test_max_nodes_counts_every_stage_before_anything_is_dispatched(open_app, model):
    app = await open_app(max_nodes=10)
    second = ask("two", "${item.result.text}", for_each="${each.result}")
    status = await app.run(plan(EACH, second), list(range(6)))
    assert (status["error"]["code"], model.count) == ("workflow_node_limit_exceeded", 0)
    assert "12 nodes, over workflows.max_nodes (10)" in status["error"]["message"]
    await app.close()
    assert (await resumed(await open_app(max_nodes=12), status))["counts"]["completed"] == 12


async def test_a_grant_withdrawn_while_the_run_was_stored_fails_closed(open_app, model):
    app = await open_app()
    model.script = refusing({"a"})
    failed = await app.run(
        plan(ask("a", "a"), ask("b", "${a.result}", "writer", execution=CONTINUE))
    )
    await app.close()
    model.script = refusing(set())
    narrower = MAIN.format(workflows="", keys="").replace("    - agent: writer\n", "")
    status = await resumed(await open_app({"main.agent.md": narrower}), failed)
    assert (status["error"]["code"], status["error"]["node_id"]) == (
        "workflow_task_authorization",
        "b",
    )
    assert prompts(model) == ["a", "a"]


@pytest.mark.durability
async def test_prune_deletes_only_runs_that_have_stopped(app):
    await app.run(plan(call("a", "echo")))
    waiting = await app.start(plan({"id": "w", "type": "wait", "duration": "PT1H"}))
    assert (await app.prune(3600), await app.prune(0)) == (0, 1)
    assert [run["workflow_id"] for run in await app.runs()] == [waiting]


DRAFTS = ask("each", "${item}", for_each="${input}", execution=CONTINUE)
KEEP = {"tools/keep.py": KEEP_ANSWERS}


async def approved(app, run):
    [question] = await until(lambda: app.pending(run))
    await app.respond(run, question.request_id, {"approved": True})
    return await app.wait(run)


async def test_a_resume_asks_again_and_sends_only_what_was_not_sent(app, model):
    model.script = refusing(bad := {"3"})
    tasks = plan(
        DRAFTS,
        {"id": "gate", "type": "approval", "prompt": "Send?", "depends_on": ["each"]},
        call(
            "send",
            "publish",
            {"text": "${item.result.text}"},
            for_each="${each.result}",
            depends_on=["gate"],
        ),
        ask("after", "ordered", depends_on=["send"]),
        call("done", "publish", {"text": "done"}, depends_on=["send"]),
    )
    run = await app.start(tasks, list(range(6)))
    await approved(app, run)
    bad.clear()
    await app.resume(run)
    status = await approved(app, run)
    assert sorted(each["text"] for each in published(app)) == [*"012345", "done"]
    assert (prompts(model)[7:], status["counts"]["completed"]) == (["3"], 15)


async def test_items_that_move_in_their_array_are_not_bought_or_sent_again(open_app, model):
    app = await open_app(KEEP)
    model.script = refusing(bad := {"b", "d"})
    tasks = plan(
        DRAFTS,
        call("keep", "keep", {"entries": "${each.result}"}),
        ask("polish", "polish ${item.text}", for_each="${keep.result}"),
        call("send", "publish", {"text": "${item.result.text}"}, for_each="${polish.result}"),
    )
    status = await app.run(tasks, list("abcdce"))
    for fixed in "db":
        bad.remove(fixed)
        status = await resumed(app, status)
    everything = [f"polish {each}" for each in "abcdce"]
    assert [entry["result"]["text"] for entry in results(status)["polish"]] == everything
    assert sorted(each for each in prompts(model) if "polish" in each) == sorted(everything)
    assert sorted(each["text"] for each in published(app)) == sorted(everything)
    assert len({each["key"] for each in published(app)}) == 6


FLAKY = """
import pathlib
from fanfold import WorkflowRetryableError, WorkflowRetryBackoff, WorkflowRetryPolicy
from fanfold import current_workflow_task_context, workflow_tool

SOON = WorkflowRetryBackoff(initial="PT0.01S")

@workflow_tool(retry=WorkflowRetryPolicy(max_attempts=%d, backoff=SOON))
def flaky(args):
    "Note the key, and fail."
    with (pathlib.Path(__file__).parent.parent / "keys").open("a") as file:
        print(current_workflow_task_context().idempotency_key, file=file)
    raise WorkflowRetryableError("down", "")
"""


async def test_a_failed_call_keeps_its_key_and_takes_its_tools_edited_retry(open_app, model):
    model.script = refusing(bad := {"a"})
    app = await open_app({"tools/flaky.py": FLAKY % 1})
    status = await app.run(plan(DRAFTS, call("try", "flaky", depends_on=["each"])), ["a", "b"])
    await app.close()
    bad.clear()
    await resumed(await open_app({"tools/flaky.py": FLAKY % 3}), status)
    keys = (app.root / "keys").read_text().split()
    assert (len(keys), len(set(keys))) == (4, 1)


async def test_a_reduce_that_is_merely_ordered_buys_no_batch_again(open_app, model):
    app = await open_app({"agents.config.yaml": "model: m\nmodels: {m: {max_input_tokens: 1000}}"})
    bad = {"first"}
    model.script = lambda request: Error(400) if request.prompt in bad else "short"
    tasks = plan(
        ask("first", "first", execution=CONTINUE),
        ask("all", "${items}", "writer", reduce="${input}", depends_on=["first"]),
    )
    partial = await app.run(tasks, [f"{n:02}" * 100 for n in range(30)])
    before = model.count
    bad.clear()
    status = await resumed(app, partial)
    assert before > 3 and prompts(model)[before:] == ["first"]
    assert results(status)["all"] == results(partial)["all"]


async def test_depends_on_makes_a_map_wait_for_all_of_its_source(app, model):
    model.script = refusing({"last"})
    send = call(
        "send", "publish", {"n": "${index}"}, for_each="${each.result}", depends_on=["each"]
    )
    status = await app.run(plan(EACH, send), [*range(40), "last"])
    assert (status["runtime_status"], published(app)) == ("Failed", [])

import json

import pytest

from fanfold.testing import Error, Reply
from tests.scripts import CONTINUE, holding, prompts, refusing, results
from tests.support import ask, call, plan, until

QUICK = {"max_attempts": 3, "backoff": {"initial": "PT0.01S"}}


async def logs(app, status, node):
    async def read():
        entries = [entry async for entry in app.logs(status["workflow_id"], node=node)]
        return entries if any(entry["event"] == "node_failed" for entry in entries) else None

    return await until(read)


async def test_a_providers_error_fails_the_run_and_its_text_stays_in_the_logs(app, model):
    model.script = refusing({"bad"})
    status = await app.run(
        plan(
            ask("good", "good"),
            ask("bad", "bad", depends_on=["good"]),
            ask("never", "${bad.result}"),
        )
    )
    assert status["runtime_status"] == "Failed"
    assert status["error"]["code"] == "workflow_subagent_execution_failed"
    assert status["error"]["node_id"] == "bad"
    assert results(status)["good"]["text"] == "good"
    assert "never" not in results(status)
    assert "secret cause" not in json.dumps(status)
    cause = next(e for e in await logs(app, status, "bad") if "secret cause" in json.dumps(e))
    assert (cause["node_id"], cause["agent"], cause["attempt"]) == ("bad", "analyst", 1)


@pytest.mark.parametrize(
    ("task", "code"),
    [
        (ask("t", "held", execution={"timeout": "PT0.1S"}), "workflow_task_timeout"),
        (call("t", "hang", execution={"timeout": "PT0.1S"}), "workflow_task_timeout"),
        (call("t", "fail"), "workflow_task_execution_unknown"),
        (call("t", "fail", {"kind": "terminal"}), "it_broke"),
        (call("t", "echo", {"value": "${a.result.b}"}), "workflow_reference_unresolved"),
        (call("t", "echo", for_each="${a.result}"), "workflow_iteration_not_array"),
    ],
)
async def test_each_kind_of_failure_has_its_code(app, model, task, code):
    model.script = holding({"held"})
    status = await app.run(plan(call("a", "echo", {"value": {"a": 1}}), task))
    assert (status["runtime_status"], status["error"]["code"]) == ("Failed", code)
    assert "private detail" not in json.dumps(status)


async def test_no_queued_item_starts_after_a_failure(open_app, model):
    app = await open_app(max_parallelism=1)
    model.script = refusing({"2"})
    status = await app.run(plan(ask("each", "${item}", for_each="${input}")), list(range(100)))
    assert prompts(model) == ["0", "1", "2"]
    assert [entry["status"] for entry in results(status)["each"][:4]] == [
        "completed",
        "completed",
        "failed",
        "pending",
    ]


async def test_missing_items_are_counted_and_named_to_the_reducer_and_the_caller(app, model):
    model.script = refusing({"bee"})
    status = await app.run(
        plan(
            ask("each", "${item}", for_each="${input}", execution=CONTINUE),
            ask("all", "Sum up: ${items}", "writer", reduce="${each.result}"),
        ),
        ["ant", "bee", "cat"],
    )
    code = "workflow_subagent_execution_failed"
    assert (status["runtime_status"], status["partial"]) == ("Completed", True)
    assert status["missing"] == [{"node_id": "each[1]", "code": code, "item": "bee"}]
    assert results(status)["each"][1]["result"] == {"failed": True, "error_code": code}
    assert "1 of 3 items failed" in prompts(model)[-1]
    assert f"each[1] ({code}): 'bee'" in prompts(model)[-1]
    assert model.count == 4


@pytest.mark.parametrize(
    ("bad", "share", "code"),
    [
        (1, 0.9, None),
        (2, 0.9, "workflow_min_success_missed"),
        (10, None, "workflow_all_items_failed"),
    ],
)
async def test_too_many_failures_fail_the_run(app, model, bad, share, code):
    model.script = refusing({str(i) for i in range(bad)})
    each = ask("each", "${item}", for_each="${input}", execution=CONTINUE | {"min_success": share})
    status = await app.run(plan(each, call("after", "echo", depends_on=["each"])), list(range(10)))
    assert (status["error"] or {}).get("code") == code
    assert ("after" in results(status)) == (code is None)


async def test_an_item_that_failed_is_failed_in_the_next_stage_without_a_call(app, model):
    model.script = refusing({"b"})
    status = await app.run(
        plan(
            ask("one", "${item}", for_each=["a", "b"], execution=CONTINUE),
            ask("two", "two ${item.result.text}", for_each="${one.result}"),
        )
    )
    assert status["partial"]
    assert sorted(prompts(model)) == ["a", "b", "two a"]
    assert status["missing"][1] == {
        "node_id": "two[1]",
        "code": "workflow_upstream_failed",
        "item": "b",
    }


async def test_a_task_that_may_fail_hands_its_code_on(app):
    status = await app.run(
        plan(
            call("try", "fail", {"kind": "terminal"}, execution=CONTINUE),
            call("after", "echo", {"value": "${try.result}"}),
        )
    )
    assert results(status)["after"] == {"failed": True, "error_code": "it_broke"}
    assert status["partial"]


@pytest.mark.parametrize(("kind", "attempts"), [("retryable", [1, 2, 3]), ("terminal", [1])])
async def test_only_transient_failures_are_retried(app, kind, attempts):
    status = await app.run(plan(call("t", "fail", {"kind": kind}, execution={"retry": QUICK})))
    entries = await logs(app, status, "t")
    assert [e["attempt"] for e in entries if e["event"] == "node_started"] == attempts


@pytest.mark.durability
async def test_a_decorators_retry_keeps_the_idempotency_key(open_app):
    flaky = """
        from fanfold import (
            WorkflowRetryableError, WorkflowRetryBackoff, WorkflowRetryPolicy,
            current_workflow_task_context, workflow_tool,
        )
        keys = []
        backoff = WorkflowRetryBackoff(initial="PT0.01S", multiplier=1, max="PT1S")

        @workflow_tool(retry=WorkflowRetryPolicy(max_attempts=2, backoff=backoff))
        def flaky(args):
            context = current_workflow_task_context()
            keys.append([context.idempotency_key, context.node_instance_id, context.max_attempts])
            if len(keys) == 1:
                raise WorkflowRetryableError("busy", "later")
            return keys
    """
    app = await open_app({"tools/flaky.py": flaky})
    first, second = results(await app.run(plan(call("t", "flaky", for_each=[0]))))["t"][0]["result"]
    assert first == second
    assert first[0].startswith("af-wf-task-v1:")
    assert first[1:] == ["t[0]", 2]


async def test_one_503_repeats_only_that_request(app, model):
    model.script = lambda request: Error(503) if request.number == 2 else request.prompt
    status = await app.run(plan(ask("a", "a"), ask("b", "b", depends_on=["a"])))
    assert (status["runtime_status"], prompts(model)) == ("Completed", ["a", "b", "b"])


async def test_a_truncated_reply_is_a_failure_whose_tokens_are_counted(app, model):
    model.script = lambda request: Reply("Half a sent", finish="length", usage=(7, 3))
    status = await app.run(plan(ask("a", "a")))
    assert (status["runtime_status"], status["usage"]["total_tokens"]) == ("Failed", 10)


@pytest.mark.durability
async def test_a_tools_own_logs_carry_the_nodes_ids(open_app):
    noisy = """
        import logging
        from fanfold import workflow_tool

        @workflow_tool
        def noisy(args):
            logging.getLogger(__name__).info("by logging")
            raise ValueError
    """
    app = await open_app({"tools/noisy.py": noisy})
    status = await app.run(plan(call("t", "noisy", for_each=[0])))
    found = {e["event"]: e["node_id"] for e in await logs(app, status, "t[0]")}
    assert found["by logging"] == "t[0]"


async def test_a_passed_over_item_does_not_sink_a_stage_that_skips_all_the_others(app, model):
    model.script = refusing({"1"})
    urgent = {"ref": "${item.result.text}", "operator": "equals", "value": "urgent"}
    status = await app.run(
        plan(
            ask("triage", "${item}", for_each=[0, 1, 2], execution=CONTINUE),
            call("alert", "publish", for_each="${triage.result}", when=urgent),
        )
    )
    assert (status["runtime_status"], status["partial"]) == ("Completed", True)
    assert [e["status"] for e in results(status)["alert"]] == ["skipped", "failed", "skipped"]

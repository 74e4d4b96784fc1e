"""Whole runs through `App`, in the shapes and sizes that sink other map-reduce tools."""

import asyncio
import json
from collections import Counter

import pytest

from fanfold import App, Invalid
from fanfold.service.chat.coordinator import Coordinator
from fanfold.testing import Call, Error
from tests.scripts import holding, prompts, reached, results
from tests.support import ask, call, plan, specialist, until, write_app

SUPPORT_COORDINATOR = """\
---
name: Support Coordinator
workflows:
  enabled: true
  subagents:
    - agent: pr_status_analyst
      when: Review one pull request and summarize its current status
    - agent: actionable_report_writer
      when: Combine pull-request summaries into an actionable portfolio report
---
"""
ANALYZE = """{
  "id": "analyze_pr_42",
  "type": "sub_agent",
  "agent": "pr_status_analyst",
  "task": "Review pull request https://github.com/owner/repo/pull/42 and summarize its current status."
}"""  # noqa: E501
WRITE_REPORT = """{
  "id": "write_report",
  "type": "sub_agent",
  "agent": "actionable_report_writer",
  "task": "Create an actionable report from PR 42: ${analyze_pr_42.result.text}; PR 43: ${analyze_pr_43.result.text}.",
  "depends_on": ["analyze_pr_42", "analyze_pr_43"]
}"""  # noqa: E501
TRIAGE_ASSISTANT = """\
---
name: Incident Triage Assistant
description: Investigates incidents by gathering evidence in parallel.
builtin_endpoints: true
workflows:
  enabled: true
  exclude:
    - expensive_diagnostic_tool
---
"""
HEALTH = """
from pydantic import BaseModel

from azure_functions_agents import tool, workflow_tool

class HealthParams(BaseModel):
    service: str

def _get_health(service: str) -> dict[str, object]:
    return {"service": service, "status": "healthy"}

@tool
def get_service_health(params: HealthParams) -> str:
    return str(_get_health(params.service))

@workflow_tool(name="get_service_health")
def get_service_health_workflow(args: dict[str, object]) -> dict[str, object]:
    return _get_health(str(args["service"]))

@workflow_tool(description="Fetch recent log lines for a service.")
def fetch_logs(args: dict[str, object]) -> dict[str, object]:
    return {"service": str(args["service"]), "errors": 12}

@workflow_tool
def expensive_diagnostic_tool(args): ...
"""
WEB_FETCH = 'def web_fetch(url: str) -> str:\n    """Fetch a URL."""\n    return "page " * 4000\n'
RETRY = {"retry": {"max_attempts": 3, "backoff": {"initial": "PT0.01S"}}}
FLAKY = """
from collections import Counter
from fanfold import WorkflowRetryableError, current_workflow_task_context, workflow_tool

_tries = Counter()

@workflow_tool
async def flaky(args):
    _tries[key := current_workflow_task_context().idempotency_key] += 1
    if _tries[key] <= args["failures"]:
        raise WorkflowRetryableError("busy", "try again")
"""


@pytest.fixture
async def app(tmp_path, model):
    files = {
        "tools/web.py": WEB_FETCH,
        "tools/flaky.py": FLAKY,
        "writer.agent.md": specialist("writer", "tools: {allow: []}\n"),
    }
    async with App(write_app(tmp_path, files), env=model.env) as app:
        yield app


async def test_the_azure_runtimes_documented_grants_and_plan_run_as_written(tmp_path, model):
    slugs = analyst, writer = "pr_status_analyst", "actionable_report_writer"
    files = {f"{slug}.agent.md": specialist(slug) for slug in slugs}
    written = f'{{"tasks": [{ANALYZE}, {ANALYZE.replace("42", "43")}, {WRITE_REPORT}]}}'

    def script(request):
        if "start_workflow" in request.tools:
            assert "Review one pull request and summarize" in request.instructions
            return "Started." if request.tool_results else Call("start_workflow", written)
        assert (request.tools, len(request.body["messages"])) == ([], 2)
        return request.prompt if writer in request.instructions else request.prompt.split()[3][-2:]

    model.script = script
    root = write_app(tmp_path, files | {"main.agent.md": SUPPORT_COORDINATOR})
    async with App(root, env=model.env) as app:
        await Coordinator(app).chat("main", "s", "Report on 42 and 43.")
        [run] = await app.runs()
        status = await app.wait(run["workflow_id"])
    report = "Create an actionable report from PR 42: 42; PR 43: 43."
    assert results(status) == {
        "analyze_pr_42": {"agent": analyst, "text": "42"},
        "analyze_pr_43": {"agent": analyst, "text": "43"},
        "write_report": {"agent": writer, "text": report},
    }


async def test_the_azure_runtimes_documented_tools_reach_chat_plans_both_or_neither(
    tmp_path, model
):
    files = {
        "main.agent.md": TRIAGE_ASSISTANT,
        "tools/health.py": HEALTH,
        "tools/web.py": WEB_FETCH,
    }
    async with App(write_app(tmp_path, files), env=model.env) as app:
        await Coordinator(app).chat("main", "s", "hi")
        status = await app.run(plan(call("a", "get_service_health", {"service": "db"})))
        with pytest.raises(Invalid, match="workflow_tool_not_granted"):
            await app.start(plan(call("a", "expensive_diagnostic_tool")))
    [request] = model.requests
    chat_tools = {name for name in request.tools if "workflow" not in name}
    assert chat_tools == {"get_service_health", "web_fetch"}
    assert "fetch_logs" in request.instructions
    assert "expensive_diagnostic_tool" not in json.dumps(request.body)
    assert results(status)["a"] == {"service": "db", "status": "healthy"}


@pytest.mark.parametrize(
    ("keys", "said"),
    [
        ("workflows: {enabled: true, exclude: echo}", r"workflows\.exclude: .*list"),
        ("workflows: {enabled: true, exlude: []}", "did you mean 'exclude'"),
        ("workflows: {enabled: true, subagents: [{agent: wrter}]}", "did you mean 'writer'"),
        ("workflows: {enabled: true, subagents: [{agent: other}]}", "its own specialist"),
        ("workflows: {enabled: true, subagents: [{agent: writer}, {agent: writer}]}", "twice"),
        (
            "trigger: {type: timer_trigger, args: {schedule: '0 0 * * * *'}}\ntimout: 5",
            r"other\.agent\.md:5: timout: .*'timeout'",
        ),
    ],
)
def test_a_wrong_grant_or_key_stops_the_start(tmp_path, keys, said):
    with pytest.raises(Invalid, match=said):
        App(write_app(tmp_path, {"other.agent.md": specialist("other", keys + "\n")}), env={})


async def test_any_agent_may_own_runs_under_its_own_grants(tmp_path, model):
    keys = "workflows: {enabled: true, subagents: [{agent: outsider}]}\n"
    root = write_app(tmp_path, {"other.agent.md": specialist("other", keys)})
    async with App(root, env=model.env) as app:
        status = await app.run(plan(ask("a", "x", "outsider")), agent="other")
        with pytest.raises(Invalid, match="'analyst' is not granted"):
            await app.start(plan(ask("a", "x")), agent="other")
    assert (status["agent"], status["runtime_status"]) == ("other", "Completed")


async def test_a_blocked_tool_times_out_while_status_and_cancel_answer(app):
    stuck = await app.start(plan(call("a", "hang")))
    timed = await app.run(plan(call("a", "hang", execution={"timeout": "PT0.1S"})))
    assert timed["error"]["code"] == "workflow_task_timeout"
    await until(lambda: reached(app, stuck, running=1))
    await app.cancel(stuck)
    assert (await app.wait(stuck))["runtime_status"] == "Canceled"


async def test_uneven_branches_join_once_and_no_timeout_is_waited_out(app, model):
    patient = {"execution": {"timeout": "PT10M"}}
    long = [ask(new, f"${{{old}.result.text}}", **patient) for old, new in ("ab", "bc")]
    join = ask("join", "${short.result.text} + ${c.result.text}")
    run = await app.start(plan(ask("short", "s"), ask("a", "l"), *long, join))
    assert results(await app.wait(run, 30))["join"]["text"] == "re: re: s + re: re: re: l"
    assert model.count == 5


async def test_three_refusals_in_a_row_need_no_setting(app, model):
    busy = Error(429, headers={"retry-after-ms": "1"})
    model.script = lambda request: busy if request.number <= 3 else "ok"
    assert results(await app.run(plan(ask("a", "x"))))["a"]["text"] == "ok"


async def test_each_item_is_told_of_as_it_ends(app, model):
    model.script = holding(held := set("01234"))
    run = await app.start(plan(ask("each", "${item}", for_each=list(range(5)))))
    events = app.logs(run, events=["node_completed"], follow=True)
    for item in "31402":
        held.remove(item)
        assert (await anext(events))["node_id"] == f"each[{item}]"
    assert [event["node_id"] async for event in events] == ["each"]


async def test_a_thousand_items_keep_the_status_small_and_the_log_in_pages(app):
    each = call("each", "echo", {"value": "${item}"}, for_each="${input}")
    run = await app.start(plan(each), list(range(1000)))
    await app.settle(run)
    assert len(json.dumps(await app.status(run, inline=1000))) < 3000
    ended = [entry["node_id"] async for entry in app.logs(run, events=["node_completed"])]
    assert len(ended) == len(set(ended)) == 1001


async def test_an_input_that_every_item_shares_is_stored_once(app):
    each = call("each", "flaky", {"failures": 0, "shared": "${input}"}, for_each=list(range(100)))
    assert (await app.run(plan(each), "x" * 1_000_000))["counts"]["completed"] == 100
    await app.close()
    assert (app.root / ".fanfold/fanfold.db").stat().st_size < 3_000_000


async def test_many_runs_at_once_all_end_whatever_their_retries_come_to(app):
    each = call("each", "flaky", {"failures": "${item}"}, for_each="${input}", execution=RETRY)
    ended = await asyncio.gather(*(app.run(plan(each), [0, 1, n % 4]) for n in range(40)))
    assert Counter(status["runtime_status"] for status in ended) == {"Completed": 30, "Failed": 10}


async def test_only_a_specialists_answer_goes_on_not_what_its_tools_returned(app, model):
    def script(request):
        if request.prompt == "read" and not request.tool_results:
            return Call("web_fetch", url="u")
        return {"ok": True} if "writer" in request.instructions else "a summary"

    model.script = script
    schema = {"type": "object", "required": ["ok"]}
    judge = ask("b", "${a.result}", "writer", response_schema=schema)
    status = await app.run(plan(ask("a", "read"), judge))
    assert json.loads(prompts(model)[-1]) == {"agent": "analyst", "text": "a summary"}
    assert (model.requests[-1].tools, results(status)["b"]["data"]) == ([], {"ok": True})


async def test_a_follower_waits_for_a_stop_that_is_logged_late(tmp_path, model, monkeypatch):
    async with App(write_app(tmp_path), env=model.env) as app:
        run = await app.start(plan({"id": "nap", "type": "wait", "duration": "PT1H"}))
        append, loop = app.store.logs.append, asyncio.get_running_loop()
        monkeypatch.setattr(app.store.logs, "append", lambda *a: loop.call_later(0.5, append, *a))
        await app.cancel(run)
        assert "run_stopped" in [entry["event"] async for entry in app.logs(run, follow=True)]

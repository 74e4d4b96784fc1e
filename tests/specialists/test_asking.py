import asyncio
import json
import subprocess
import sys

import pytest

from fanfold import limits
from fanfold.testing import Call, Error, Reply

LOOKUP = '''
    from fanfold.specialists.authoring import ToolError, WorkflowRetryableError, tool

    calls = []

    @tool
    def lookup(key: str, tags: list[str] = []) -> dict:
        """Look a key up."""
        calls.append(key)
        if key == "busy":
            raise WorkflowRetryableError("upstream_busy", "secret detail")
        if key == "exit":
            raise SystemExit(3)
        if key == "broken":
            raise TimeoutError("secret detail")
        if key == "flaky" and calls.count(key) == 1:
            raise ConnectionError("secret detail")
        if key.startswith("absent"):
            open("/secret/place/" + key)
        if key == "vague":
            raise ToolError("Give a customer's number.")
        if key == "half":
            return {"text": "half \\ud83d"}
        return {"key": key, "tags": tags, "calls": len(calls)}
'''
VERDICT = {
    "type": "object",
    "properties": {"ok": {"type": "boolean"}},
    "required": ["ok"],
    "additionalProperties": False,
}


def in_turn(*answers):
    return lambda request: answers[min(request.number, len(answers)) - 1]


async def test_the_envelope_is_exactly_agent_and_text_and_each_context_is_fresh(rig):
    app = rig(lambda request: request.prompt.upper(), keys="model: small")
    assert await app.ask("first") == {"agent": "analyst", "text": "FIRST"}
    await app.ask("second")
    assert app.model.requests[1].body == {
        "model": "small",
        "stream": False,
        "messages": [
            {"role": "system", "content": "You review."},
            {"role": "user", "content": "second"},
        ],
    }


async def test_usage_and_cost_count_every_request_even_of_a_failed_attempt(rig):
    replies = Reply(calls=[Call("lookup", key="a")], usage=(100, 10)), Reply(usage=(200, 20))
    prices = "model: m\nmodels: {m: {input_price: 2, output_price: 10}}"
    app = rig(in_turn(*replies), tools=LOOKUP, files={"agents.config.yaml": prices})
    await app.failure()
    assert (app.usage.input_tokens, app.usage.output_tokens) == (300, 30)
    assert app.usage.cost == pytest.approx(900 / 1e6)
    assert [entry["input_tokens"] for entry in app.logged("model_request")] == [100, 200]


@pytest.mark.parametrize(
    ("reply", "code"),
    [
        (Reply("half a sen", finish="length"), "subagent_output_truncated"),
        (Reply(calls=[Call("lookup", key="a")], finish="length"), "subagent_output_truncated"),
        (Reply("some", finish="content_filter"), "subagent_content_filtered"),
        (Error(400, code="content_filter"), "subagent_content_filtered"),
        (Reply(refusal="I cannot"), "subagent_refused"),
        (" \n", "subagent_output_empty"),
    ],
)
async def test_a_reply_that_is_no_answer_fails_whether_streamed_or_not(rig, reply, code):
    app = rig(lambda _: reply, tools=LOOKUP)
    assert (await app.failure()).code == code
    assert (await app.failure(app.converse(on_event=lambda _: None))).code == code
    assert not app.logged("tool_call")


@pytest.mark.parametrize("name", ["lookup", "unknown"])
async def test_an_endless_tool_loop_fails(rig, name):
    app = rig(lambda _: Call(name, key="a"), tools=LOOKUP)
    assert (await app.failure()).code == "subagent_tool_loop_exhausted"
    assert app.model.count == limits.MODEL_ROUNDS


async def test_an_agent_with_other_tools_is_told_and_carries_on(rig):
    app = rig(in_turn(Call("deploy"), "done"), tools=LOOKUP)
    assert (await app.ask())["text"] == "done"
    assert "not found" in app.model.requests[1].tool_results[0]
    assert app.logged("tool_not_granted")[0]["tool"] == "deploy"


async def test_a_tool_that_was_not_granted_does_not_run(rig):
    app = rig(lambda _: Call("lookup", key="a"), keys="tools: false", tools=LOOKUP)
    assert (await app.failure()).code == "subagent_tool_not_granted"
    assert not app.logged("tool_call")


@pytest.mark.parametrize(
    ("key", "code", "severity"),
    [
        ("broken", "subagent_tool_failed", "terminal"),
        ("exit", "subagent_tool_failed", "terminal"),
        ("busy", "upstream_busy", "transient"),
    ],
)
async def test_an_answer_given_without_a_failed_tool_is_a_failure(rig, key, code, severity):
    calls = [Call("lookup", key=key), Call("lookup", key="fine")]
    app = rig(in_turn(calls, "All is well."), tools=LOOKUP)
    failure = await app.failure()
    assert (failure.code, failure.severity) == (code, severity)
    assert "secret" not in f"{failure} {app.model.requests[-1].body}"
    assert key == "exit" or "secret detail" in str(app.logged("tool_call"))


@pytest.mark.parametrize("mistake", [{"kye": "a"}, '{"key": '])
async def test_a_model_may_correct_its_arguments(rig, mistake):
    app = rig(in_turn(Call("lookup", mistake), Call("lookup", key="a"), "done"), tools=LOOKUP)
    assert (await app.ask())["text"] == "done"
    assert "Invalid arguments" in app.model.requests[1].tool_results[0]


def lookups(*keys):
    return in_turn(*(Call("lookup", key=key) for key in keys), "done")


@pytest.mark.parametrize(
    ("keys", "mistakes"),
    [
        (["absent1", "absent2", "absent3", "absent4", "a"], 4),
        (["a", "vague"], 1),
        (["flaky", "a", "flaky"], 0),
    ],
)
async def test_an_answer_stands_after_mistaken_calls_or_a_call_that_worked_later(
    rig, keys, mistakes
):
    app = rig(lookups(*keys), tools=LOOKUP)
    assert (await app.ask())["text"] == "done"
    assert app.usage.tool_mistakes == mistakes


@pytest.mark.parametrize("keys", [["absent"], ["vague", "absent"], ["flaky", "a"]])
async def test_an_answer_fails_if_no_call_worked_or_the_tool_failed_on_one(rig, keys):
    assert (await rig(lookups(*keys), tools=LOOKUP).failure()).code == "subagent_tool_failed"


async def test_a_mistake_is_told_in_words_that_were_written_for_the_model(rig):
    app = rig(lookups("vague", "absent", "half"), tools=LOOKUP)
    await app.ask()
    vague, absent, half = map(json.loads, app.model.requests[-1].tool_results)
    assert vague["error"] == "Give a customer's number."
    assert absent["error"] == "There is no such file or folder."
    assert half == {"text": "half \ufffd"}


@pytest.mark.parametrize("key", ["broken", "vague"])
async def test_a_call_that_keeps_failing_is_not_paid_for_forty_times(rig, key):
    app = rig(lambda _: Call("lookup", key=key), tools=LOOKUP)
    assert (await app.failure()).code == "subagent_tool_failed"
    assert app.model.count == limits.TOOL_FAILURES


async def test_arguments_that_arrive_as_json_strings_are_decoded(rig):
    twice = json.dumps(json.dumps({"key": "[1]", "tags": '["x"]'}))
    app = rig(
        lambda r: r.tool_results[0] if r.tool_results else Call("lookup", twice), tools=LOOKUP
    )
    assert json.loads((await app.ask())["text"]) == {"key": "[1]", "tags": ["x"], "calls": 1}


@pytest.mark.parametrize("status", [429, 503])
async def test_a_retry_carries_on_without_repeating_tool_calls(rig, quick_retries, status):
    calls = [Call("lookup", key=key) for key in "abc"]
    app = rig(in_turn(*calls, Error(status), "done"), tools=LOOKUP)
    assert (await app.ask())["text"] == "done"
    assert len(app.logged("tool_call")) == 3
    assert app.model.requests[4].body == app.model.requests[3].body


@pytest.mark.parametrize(
    ("agents", "plans", "code"),
    [
        (0.1, None, "subagent_timeout"),
        (0.1, 9, "subagent_timeout"),
        (9, 0.1, "workflow_task_timeout"),
    ],
)
async def test_the_shorter_timeout_fires(rig, agents, plans, code):
    app = rig(lambda _: asyncio.sleep(60), keys=f"timeout: {agents}")
    failure = await app.failure(app.ask(timeout=plans))
    assert (failure.code, failure.severity) == (code, "transient")


async def test_a_schema_gives_data_and_is_enforced_strictly_where_it_can_be(rig):
    app = rig(lambda _: '```json\n{"ok": true}\n```')
    assert (await app.ask(schema=VERDICT))["data"] == {"ok": True}
    await app.ask(schema=VERDICT | {"required": []})
    formats = [request.body["response_format"]["json_schema"] for request in app.model.requests]
    assert [each["strict"] for each in formats] == [True, False]
    assert formats[0]["schema"] == VERDICT


async def test_the_agents_own_schema_applies_and_may_have_any_root(rig):
    app = rig(lambda _: [1, 2], keys="response_schema: {type: array, items: {type: integer}}")
    assert await app.ask() == {"agent": "analyst", "text": "[1,2]", "data": [1, 2]}
    assert '"integer"' in app.model.requests[0].instructions


async def test_a_mismatch_is_repaired_with_the_tools_results_and_without_the_tools(rig):
    app = rig(in_turn(Call("lookup", key="a"), {"ok": "yes"}, {"ok": True}), tools=LOOKUP)
    assert (await app.ask(schema=VERDICT))["data"] == {"ok": True}
    first, _, repair = app.model.requests
    assert "response_format" not in first.body
    assert "reply.ok" in repair.prompt
    assert not repair.tools
    assert [message["role"] for message in repair.body["messages"]].count("tool") == 1


@pytest.mark.parametrize(
    "reply",
    [
        'Here it is [see below]:\n```json\n{"ok": true}\n```\nAs [1] says, that is all.',
        'It is {"ok": true}.',
        '<think>Perhaps {"ok": false}?</think>\n{"ok": true}',
        'The shape is {"ok": "boolean"}, so: {"ok": true}',
    ],
)
async def test_json_is_found_among_words_without_a_repair(rig, reply):
    app = rig(lambda _: reply)
    assert (await app.ask(schema=VERDICT))["data"] == {"ok": True}
    assert app.model.count == 1


@pytest.mark.parametrize(
    "reply",
    [
        *("Sure!", '{"ok": NaN}', '{"ok": 1}'),
        'Either {"ok": true} or {"ok": false}.',
        '{"draft": {"ok": true}, "final": ',
    ],
)
async def test_repairs_are_bounded(rig, reply):
    app = rig(lambda _: reply)
    assert (await app.failure(app.ask(schema=VERDICT))).code == "subagent_output_invalid"
    assert app.model.count == 1 + limits.SCHEMA_REPAIRS


async def test_a_server_that_refuses_the_format_is_asked_without_it_from_then_on(rig):
    refusal = Error(400, "This response_format type is unavailable")
    app = rig(lambda request: refusal if "response_format" in request.body else {"ok": True})
    for _ in range(2):
        assert (await app.ask(schema=VERDICT))["data"] == {"ok": True}
    assert app.model.count == 3


async def test_the_input_budget_follows_the_window_and_leaves_room_for_the_agent(rig):
    files = {
        "agents.config.yaml": "model: m\nmodels: {m: {max_input_tokens: 4000}}",
        "wordy.agent.md": "---\nname: W\ndescription: d\n---\n" + "word " * 1000,
    }
    budget = rig(files=files).runner.input_budget
    assert 8_000 < budget("analyst") < 12_000
    assert budget("analyst") - budget("wordy") == pytest.approx(5_000, abs=50)


@pytest.mark.slow
async def test_spans_go_out_once_a_tracer_provider_is_set(rig):
    app = rig(in_turn(Reply("done", usage=(7, 3)), Error(400, "secret detail")))
    program = """
import asyncio, contextlib, sys
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider, export
from fanfold.specialists.folder.loading import load
from fanfold.specialists.prompt import Prompt
from fanfold.specialists.runner import Runner, Usage

async def main():
    runner = Runner(load(sys.argv[1], {"OPENAI_BASE_URL": sys.argv[2]}))
    runner.require(["analyst"])
    trace.set_tracer_provider(provider := TracerProvider())
    provider.add_span_processor(export.SimpleSpanProcessor(export.ConsoleSpanExporter()))
    for _ in range(2):
        with contextlib.suppress(Exception):
            await runner.ask("analyst", Prompt("task"), usage=Usage(), requester="run")
    await runner.close()
asyncio.run(main())
"""
    command = [sys.executable, "-c", program, app.runner.catalog.root, app.model.url]
    spans = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    assert '"gen_ai.usage.input_tokens": 7' in spans
    assert '"error.type": "400"' in spans
    assert "secret" not in spans

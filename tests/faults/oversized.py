"""Passes each limit of size or depth, under a cap on memory, and prints the codes that came back.

python -m tests.faults.oversized [CASE ...]
"""

import asyncio
import json
import resource
import sys
import tempfile
import time
from pathlib import Path

from fanfold import App, Invalid, limits
from fanfold.data.files import parse_data
from fanfold.service.chat.coordinator import Coordinator
from fanfold.service.triggers import queues
from fanfold.testing import ScriptedModel
from tests.support import ask, call, plan, until, write_app

MEMORY = 1536 * limits.MB
QUEUE = "trigger: {type: queue_trigger, args: {queue_name: jobs, connection: Jobs}}\n"


def nested(levels, wrap=lambda inner: [inner], value=0):
    for _ in range(levels):
        value = wrap(value)
    return value


def echo(value, **more):
    return plan(call("t", "echo", {"value": value}, **more))


def replying(value, schema):
    """The model repeats its prompt."""
    return lambda app: app.run(plan(ask("t", json.dumps(value), response_schema=schema)))


def reading(name, content):
    return lambda _: asyncio.to_thread(parse_data, name, content())


async def answer(app):
    run = await app.start(plan({"id": "t", "type": "approval", "prompt": "?"}))
    [request] = await until(lambda: app.pending(run))
    await app.respond(run, request.request_id, "x" * limits.ANSWER_BYTES)


async def agent_file(app):
    App(write_app(app.root / "big", {"big.agent.md": "x" * (limits.APP_FILE_BYTES + 1)}), env={})


def tasks(count, **more):
    return plan(*(call(f"task_{i}", "echo", **more) for i in range(count)))


def chain(length):
    stages = (call(f"m{i + 1}", "echo", for_each=f"${{m{i}.result}}") for i in range(length - 1))
    return plan(call("m0", "echo", for_each=[]), *stages)


def aliases():
    lines = (f"a{i + 1}: &a{i + 1} [{f'*a{i}, ' * 9}]" for i in range(20))
    return "\n".join([f"a0: &a0 {'x' * 100}", *lines]).encode()


DOUBLING = {
    "$ref": "#/$defs/0",
    "$defs": {str(i): {"allOf": [{"$ref": f"#/$defs/{i + 1}"}] * 2} for i in range(40)}
    | {"40": {"type": "integer"}},
}
RECURRING = {
    "$schema": "https://json-schema.org/draft/2020-12/schema",
    "allOf": [{"items": {"$ref": "#"}}] * 2,
}
BACKTRACKING, STUBBORN = "^(a+)+$", "a" * 60 + "!"
MEGABYTE = "x" * limits.MB
NAMES = [f"tsk_{i}" for i in range(100)]

CASES = {
    "tasks": (
        "workflow_node_limit_exceeded",
        lambda app: app.run(tasks(limits.PLAN_TASKS + 1)),
    ),
    "plan": ("plan_too_large", lambda app: app.run(echo("x" * limits.PLAN_BYTES))),
    "deep plan": ("plan_too_deep", lambda app: app.run(echo(nested(100_000)))),
    "chain": ("workflow_task_invalid", lambda app: app.run(chain(limits.CHAIN + 1))),
    "unknown names": (
        "workflow_dependency_unknown",
        lambda app: app.run(tasks(limits.PLAN_TASKS, depends_on=NAMES)),
    ),
    "unknown fields": (
        "workflow_task_invalid",
        lambda app: app.run(echo(0, **{str(i): 0 for i in range(300_000)})),
    ),
    "wrong types": (
        "workflow_task_invalid",
        lambda app: app.run(echo(0, depends_on=[0] * 2_000_000)),
    ),
    "long field name": (
        "workflow_reference_invalid",
        lambda app: app.run(echo({MEGABYTE * 4: [0] * 100_000 + ["${"] * 1000})),
    ),
    "schema": ("workflow_schema_invalid", replying(0, {"title": "x" * limits.SCHEMA_BYTES})),
    "schemas": (
        "workflow_schema_invalid",
        lambda app: app.run(
            plan(*(ask(f"t{i}", "0", response_schema={"enum": [i] * 9000}) for i in range(100)))
        ),
    ),
    "pattern": ("subagent_output_invalid", replying(STUBBORN, {"pattern": BACKTRACKING})),
    "lookahead": ("workflow_schema_invalid", replying(STUBBORN, {"pattern": "^(?=a)(a+)+$"})),
    "huge pattern": ("workflow_schema_invalid", replying("a", {"pattern": "a{99999999999}"})),
    "patterns": (
        "workflow_schema_invalid",
        replying("a", {"anyOf": [{"pattern": rf"\w{{150}}{i}"} for i in range(2000)]}),
    ),
    "pattern of names": (
        "workflow_schema_invalid",
        replying({STUBBORN: 0}, {"patternProperties": {BACKTRACKING: {}}}),
    ),
    "doubling $ref": ("subagent_output_invalid", replying(0, DOUBLING)),
    "recurring $ref": ("subagent_output_invalid", replying(nested(60), RECURRING)),
    "$ref to no schema": (
        "workflow_schema_invalid",
        replying(0, {"$ref": "#/required", "required": ["a"]}),
    ),
    "unique items": (
        "subagent_output_invalid",
        replying([{"n": min(n, 9998)} for n in range(10_000)], {"uniqueItems": True}),
    ),
    "filled text": (
        "workflow_task_too_large",
        lambda app: app.run(echo("${input}" * 10_000), MEGABYTE),
    ),
    "filled arguments": (
        "workflow_task_too_large",
        lambda app: app.run(echo(["${input}"] * 10_000), MEGABYTE),
    ),
    "filled items": (
        "workflow_task_too_large",
        lambda app: app.run(echo(0, for_each=[["${input}"] * 100] * 100), [MEGABYTE]),
    ),
    "input": ("input_too_large", lambda app: app.run(echo(0), "x" * limits.INPUT_BYTES)),
    "deep input": ("input_too_deep", lambda app: app.run(echo(0), nested(limits.DEPTH + 1))),
    "result": (
        "workflow_result_too_large",
        lambda app: app.run(echo("${input}"), "x" * limits.RESULT_BYTES),
    ),
    "answer": ("response_too_large", answer),
    "prompt": ("prompt_too_large", lambda app: Coordinator(app).chat("main", "s", MEGABYTE)),
    "message": (
        "message_too_large",
        lambda app: queues.send(app, "jobs", bytes(limits.MESSAGE_BYTES + 1)),
    ),
    "agent file": ("file_too_large", agent_file),
    "yaml": ("file_too_large", reading("a.yaml", lambda: b"#" * (limits.YAML_BYTES + 1))),
    "aliases": ("file_malformed", reading("a.yaml", aliases)),
    "column name": ("file_too_large", reading("a.csv", lambda: b"x" * limits.MB + b"\n1" * 10**5)),
    "deep yaml": ("file_malformed", reading("a.yaml", lambda: b"[" * limits.MB)),
    "deep json": ("file_malformed", reading("a.json", lambda: b"[" * limits.MB)),
}


async def main(names):
    with ScriptedModel(lambda request: request.prompt) as model, tempfile.TemporaryDirectory() as t:
        async with App(write_app(Path(t), keys=QUEUE), env=model.env) as app:
            for name in names:
                began = time.process_time()
                try:
                    code = ((await CASES[name][1](app))["error"] or {}).get("code")
                except Invalid as refusal:
                    code = refusal.problems[0].code
                print(json.dumps([name, code, round(time.process_time() - began, 2)]), flush=True)


if __name__ == "__main__":
    resource.setrlimit(resource.RLIMIT_AS, (MEMORY, MEMORY))
    resource.setrlimit(resource.RLIMIT_CPU, (60, 60))
    asyncio.run(main(sys.argv[1:] or CASES))

"""A small app and the plans that many tests share."""

import asyncio
import textwrap
import time
from pathlib import Path

ROOT = Path(__file__).parents[1]

MAIN = """\
---
name: Coordinator
description: Plans the work.
workflows:
  enabled: true
  subagents:
    - agent: analyst
    - agent: writer
{workflows}{keys}---
You coordinate.
"""

TOOLS = '''
import json, pathlib, time
from fanfold import (
    WorkflowRetryableError, WorkflowTerminalError, current_workflow_task_context, workflow_tool
)

@workflow_tool(read_only=True)
async def echo(args):
    """Return the value."""
    return args.get("value")

@workflow_tool
def publish(args):
    """Append the arguments to published.jsonl."""
    key = current_workflow_task_context().idempotency_key
    with (pathlib.Path(__file__).parent.parent / "published.jsonl").open("a") as file:
        file.write(json.dumps({**args, "key": key}) + "\\n")
    return "published"

@workflow_tool
def fail(args):
    """Raise."""
    kinds = {"retryable": WorkflowRetryableError, "terminal": WorkflowTerminalError}
    if args.get("kind") in kinds:
        raise kinds[args["kind"]]("it_broke", "private detail")
    raise RuntimeError("private detail")

@workflow_tool
def hang(args):
    """Never return."""
    time.sleep(3600)
'''


def specialist(slug, keys=""):
    return f"---\nname: {slug}\ndescription: The {slug}.\n{keys}---\nYou are the {slug}.\n"


def write_app(root, files=None, *, keys="", **workflows):
    """`main` may use `analyst`, `writer` and the tools above. `keys` is more of its frontmatter."""
    limits = "".join(f"  {key}: {value}\n" for key, value in workflows.items())
    standard = {
        "main.agent.md": MAIN.format(workflows=limits, keys=textwrap.dedent(keys)),
        "analyst.agent.md": specialist("analyst"),
        "writer.agent.md": specialist("writer"),
        "outsider.agent.md": specialist("outsider"),
        "tools/basics.py": TOOLS,
    }
    for name, text in (standard | (files or {})).items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(textwrap.dedent(text), encoding="utf-8")
    return root


def plan(*tasks):
    return {"tasks": list(tasks)}


def ask(id, task, agent="analyst", **more):
    return {"id": id, "type": "sub_agent", "agent": agent, "task": task, **more}


def call(id, tool, args=None, **more):
    return {"id": id, "type": "tool", "tool": tool, "args": args or {}, **more}


def query(id, sql, **tables):
    return {"id": id, "type": "query", "from": tables, "sql": sql}


async def until(condition, timeout=30):
    """The first true value of `condition`, which may be async."""
    deadline = time.monotonic() + timeout
    while True:
        value = condition()
        if value := (await value if asyncio.iscoroutine(value) else value):
            return value
        assert time.monotonic() < deadline, "the condition never came true"
        await asyncio.sleep(0.02)

"""The specialists, tools and queries that drawn plans use. Each is a pure function."""

import json
import zlib
from hashlib import sha256
from io import BytesIO

from PIL import Image

from fanfold.testing import Call, Error, Reply
from tests.data.documents import picture
from tests.support import MAIN, specialist

QUOTE = {"type": "string", "format": "quote"}
VERDICT = {
    "type": "object",
    "properties": {"label": {"enum": ["x", "y"]}, "score": {"type": "integer"}, "said": QUOTE},
    "required": ["label", "score"],
}
ANSWERS = {"Yes?": {"approved": True}, "No?": False, "Which?": {"choice": "do_not_send"}}
"""What the person says to each question. No drawn plan reads the choice."""
REFUSED = "workflow_subagent_execution_failed"

_TOOLS = r"""
import json, pathlib
from fanfold import current_workflow_task_context, tool, workflow_tool

def _act(what):
    context = current_workflow_task_context()
    with (pathlib.Path(__file__).parent.parent / "effects.jsonl").open("a") as file:
        file.write(json.dumps([context.task_id, what, context.idempotency_key]) + "\n")

@workflow_tool
async def send(args):
    "Send the value."
    _act(args["value"])
    return {"sent": args["value"], "failed": False}

@tool
async def stamp(body: str):
    "Stamp the task."
    _act(body)
    return "stamped"
"""


def files(pack, economy, **budgets):
    """Neither `pack` nor `economy` may change what a plan gives."""
    budgets["economy"] = str(bool(economy)).lower()
    limits = "".join(f"  {name}: {limit}\n" for name, limit in budgets.items())
    main = MAIN.format(workflows=f"    - agent: clerk\n    - agent: critic\n{limits}", keys="")
    plain = f"tools: false\npack: {pack}\n"
    return {
        "main.agent.md": main,
        "agents.config.yaml": json.dumps({"models": {"gpt-6-luna": {"economy": economy}}}),
        "tools/acts.py": _TOOLS,
        "analyst.agent.md": specialist(
            "analyst", f"{plain}response_schema: {json.dumps(VERDICT)}\n"
        ),
        "writer.agent.md": specialist("writer", plain),
        "critic.agent.md": specialist("critic", plain),
        "clerk.agent.md": specialist("clerk"),
    }


def effects(root):
    """Each as the task, what was done, and the idempotency key."""
    file = root / "effects.jsonl"
    return [json.loads(line) for line in file.read_text().splitlines()] if file.exists() else []


def content(row):
    """The bytes of a folder's file. One with neither a text nor a width cannot be read."""
    if "width" in row:
        return picture((row["width"], 1))
    return row["text"].encode() if "text" in row else b"\xff"


def handle(row):
    return f"image:{sha256(content(row)).hexdigest()[:32]}"


def seen(widths):
    """What pictures add to a task's words."""
    return "".join(f" sees {width}" for width in widths)


def answer(agent, body, *, told):
    """None if the provider refuses. A `!` shows that the model was told of something missing."""
    number = zlib.crc32(body.encode())
    if "bad" in body:
        return None
    if agent == "analyst":
        return {"label": "xy"[number % 2], "score": number % 10, "said": body.split()[0]}
    return f"{agent} {number}{'!' * told}"


def passes(draft):
    """A draft that is refused passes once it has been redone."""
    return "again" in draft or zlib.crc32(draft.encode()) % 2 == 0


def script(request):
    """A task's own words end at `|`. Fanfold's notes follow them."""
    body, _, notes = request.prompt.rpartition("|")
    body += seen(Image.open(BytesIO(each)).width for each in request.images)
    agent = request.instructions.split(".")[0].split()[-1]
    if agent == "critic":
        return {"ok": passes(request.prompt.split("```")[-2].strip()), "feedback": "Once more."}
    if (said := answer(agent, body, told="failed" in notes)) is None:
        return Error(400)
    said = f"{said} again" if "Once more" in notes else said
    usage = (30, 3000 if zlib.crc32(body.encode()) % 4 == 0 else 10)
    if agent == "clerk" and not request.tool_results:
        return Reply(calls=[Call("stamp", body=body)], usage=usage)
    return Reply(said if isinstance(said, str) else json.dumps(said), usage=usage)


def _is_over_50(amount):
    """A plan that compares text with a number is refused, so any answer will do for text."""
    return isinstance(amount, int | float) and amount > 50


QUERIES = {
    "SELECT count(*) AS n FROM t": lambda rows: [{"n": len(rows)}],
    "SELECT team, text FROM t WHERE team = 'red'": lambda rows: [
        {"team": row["team"], "text": row["text"]} for row in rows if row["team"] == "red"
    ],
    "SELECT team, text FROM t WHERE amount > 50": lambda rows: [
        {"team": row["team"], "text": row["text"]} for row in rows if _is_over_50(row["amount"])
    ],
}

"""Model behaviours that several contract tests share."""

import asyncio
import json
import re

from fanfold.testing import Error

CONTINUE = {"continue_on_error": True}

KEEP_ANSWERS = """
from fanfold import workflow_tool

@workflow_tool
def keep(args):
    '''Keep the answers.'''
    return [entry["result"] for entry in args["entries"] if entry["status"] == "completed"]
"""


def prompts(model):
    return [request.prompt for request in model.requests]


def refusing(bad):
    """Answers 400 to the prompts in `bad`, a set that the test may change."""
    return lambda request: Error(400, "secret cause") if request.prompt in bad else request.prompt


def holding(held):
    """Keeps the prompts in `held` open for as long as they are in it."""

    async def script(request):
        while request.prompt in held:
            await asyncio.sleep(0.01)
        return request.prompt

    return script


def markers(text):
    return re.findall(r"<\d+>", text)


def published(app):
    file = app.root / "published.jsonl"
    return [json.loads(line) for line in file.read_text().splitlines()] if file.exists() else []


def results(status):
    return status["output"]["results"]


async def reached(app, run, **counts):
    status = await app.status(run)
    return status if counts.items() <= status["counts"].items() else None


async def resumed(app, status, **how):
    await app.resume(status["workflow_id"], **how)
    return await app.wait(status["workflow_id"])

"""A labelling job whose truth is known, and a model that errs where it is told to."""

import json
import re

from fanfold.testing import Error
from tests.scripts import CONTINUE
from tests.support import ask, plan, specialist

TEAMS = ["billing", "access", "other"]
SCHEMA = {"type": "object", "properties": {"team": {"enum": TEAMS}, "why": {"type": "string"}}}
LABEL = ask("label", "Route ${item.text}", for_each="${input}", execution=CONTINUE)
JOB, KEYED = plan(LABEL), plan(LABEL | {"key": "${item.id}"})
EXPECT = {"team": "truth"}


def analyst(keys="", schema=SCHEMA):
    keys = f"tools: false\nresponse_schema: {json.dumps(schema)}\n{keys}"
    return {"analyst.agent.md": specialist("analyst", keys)}


def tickets(count):
    return [{"id": n, "text": f"ticket {n}", "truth": TEAMS[n % 3]} for n in range(count)]


def number_in(task):
    return int(re.search(r"ticket (\d+)", task)[1])


def erring(wrong=(), failed=(), why="because"):
    def script(request):
        if (n := number_in(request.prompt)) in failed:
            return Error(400)
        return {"team": TEAMS[(n + (n in wrong)) % 3], "why": why}

    return script

"""What a job costs when it is run again after a change, counted at the model."""

import asyncio
import json
import os
import random
import re
import resource
import subprocess
import sys
import tempfile
import time
import zlib
from pathlib import Path
from statistics import median

from benchmarks.harness import FANFOLD, MAP_REDUCE, folder, model, run_contender, show, timed
from fanfold.specialists.models.providers import DEFAULT_MODEL
from fanfold.testing import ScriptedModel
from tests.samples.portfolio import prompt_tokens, two_days
from tests.support import ask, plan

ROWS, IN_FLIGHT, ROUNDS = 3_000, 64, 3
MAP = "Say what went wrong in this ticket, and how many cents to refund:\n"
REDUCE = "Add up these refunds:\n"
EDITED_REDUCE = "Add up all of these refunds:\n"
WORDS = ("parcel", "late", "broken", "charged", "twice", "order", "never", "came", "wrong", "size")
RUN = [*FANFOLD, "run", "plan.json", "--input", "rows.json", "--json"]
PYTHON = """
import asyncio, json, fanfold

async def main():
    async with fanfold.App(".") as app:
        status = await app.run(json.load(open("plan.json")), json.load(open("rows.json")))
    assert status["runtime_status"] == "Completed"

asyncio.run(main())
"""


def ticket(draw):
    return {"text": " ".join(draw.choices(WORDS, k=60))}


def steps():
    """The rows and the reducer's task of five runs, each of which follows the one before."""
    draw = random.Random(0)
    rows = [ticket(draw) for _ in range(ROWS)]
    changed = rows.copy()
    for index in draw.sample(range(ROWS), ROWS // 20):
        changed[index] = ticket(draw)
    longer = changed.copy()
    for _ in range(50):
        longer.insert(draw.randrange(ROWS), ticket(draw))
    return {
        "cold": (rows, REDUCE),
        "unchanged": (rows, REDUCE),
        "5% changed": (changed, REDUCE),
        "reducer edited": (changed, EDITED_REDUCE),
        "50 rows added": (longer, EDITED_REDUCE),
    }


def refund(text):
    return zlib.crc32(text.encode()) % 10_000


def script(request):
    """The reduce is a sum, so a stale or missing answer shows, however the rows were batched."""
    if request.prompt.startswith(MAP):
        text = request.prompt.removeprefix(MAP)
        return {"finding": text[:40], "cents": refund(text)}
    return {"cents": sum(map(int, re.findall(r'"cents": (\d+)', request.prompt)))}


def schema(**types):
    fields = {name: {"type": type} for name, type in types.items()}
    closed = {"required": [*fields], "additionalProperties": False}
    return {"type": "object", "properties": fields, **closed}


def fanfold(root, env, reduce):
    review, total = schema(finding="string", cents="integer"), schema(cents="integer")
    tasks = plan(
        ask("each", MAP + "${item.text}", for_each="${input}", response_schema=review),
        ask("all", reduce + "${items}", "writer", reduce="${each.result}", response_schema=total),
    )
    (root / "plan.json").write_text(json.dumps(tasks))
    done = subprocess.run(RUN, cwd=root, env=env, check=True, capture_output=True)
    return json.loads(done.stdout)["output"]["results"]["all"]["data"]["cents"]


def docetl(root, env, reduce):
    job = {"model": DEFAULT_MODEL, "map": MAP, "reduce": reduce, "in_flight": IN_FLIGHT}
    return run_contender("rerun_docetl", job, env, root)


def in_turn(contender, runs):
    """The figures of each run. Each is a new process, and they share a store that starts empty."""
    with ScriptedModel(script) as scripted, folder(max_parallelism=IN_FLIGHT) as root:
        env = os.environ | scripted.env | {"FANFOLD_REUSE": "true"}
        for rows, reduce in runs:
            (root / "rows.json").write_text(json.dumps(rows))
            scripted.requests.clear()
            began = time.perf_counter()
            total = contender(root, env, reduce)
            seconds = time.perf_counter() - began
            assert total == sum(refund(row["text"]) for row in rows), "the result is wrong"
            maps = sum(request.prompt.startswith(MAP) for request in scripted.requests)
            yield {
                "map_calls": maps,
                "reduce_calls": len(scripted.requests) - maps,
                "prompt_tokens": prompt_tokens(scripted.requests),
                "seconds": seconds,
            }


def rows():
    runs = steps()
    for contender in (fanfold, docetl):
        # The first process installs the peer, and compiles what either of them imports.
        list(in_turn(contender, [([{"text": "a warm-up"}], REDUCE)]))
        rounds = [list(in_turn(contender, runs.values())) for _ in range(ROUNDS)]
        medians = {
            step: {name: median(each[name] for each in figures) for name in figures[0]}
            for step, *figures in zip(runs, *rounds, strict=True)
        }
        for step, figures in medians.items():
            show(f"{contender.__name__}, {ROWS:,} rows, {step}", **figures)
        ratio = medians["unchanged"]["seconds"] / medians["cold"]["seconds"]
        show(f"{contender.__name__}, seconds", unchanged_over_cold=ratio)


def portfolio():
    for label, agent in {"saved plan": "routine", "coordinator": "main"}.items():
        with tempfile.TemporaryDirectory() as root:
            first, second, changes = asyncio.run(two_days(Path(root), agent))
        show(
            f"300 pull requests a day later, {label}",
            calls=f"{first.calls} then {second.calls}",
            prompt_tokens=f"{first.prompt_tokens} then {second.prompt_tokens}",
            share_of_prompt_tokens=second.prompt_tokens / first.prompt_tokens,
            share_of_the_runs_cost=second.cost / first.cost,
            changes_reported=f"{len(changes.items() & second.statuses.items())} of {len(changes)}",
        )


def first_run():
    """What reuse and the price table add to a whole process that has nothing to reuse."""
    job = {
        "plan.json": json.dumps(MAP_REDUCE),
        "rows.json": json.dumps([f"item {index}" for index in range(1_000)]),
    }
    # A model whose prices and window are given is never looked up in the table.
    entry = {"input_price": 1, "output_price": 1, "max_input_tokens": 32_000}
    priced = job | {"agents.config.yaml": json.dumps({"models": {DEFAULT_MODEL: entry}})}
    setups = {"neither": (priced, "false"), "price_table": (job, "false"), "both": (job, "true")}

    def cpu_seconds(command, env, files, reuse):
        with folder(files, max_parallelism=IN_FLIGHT) as root:
            before = resource.getrusage(resource.RUSAGE_CHILDREN)
            timed(command, cwd=root, env=env | {"FANFOLD_REUSE": reuse})
            after = resource.getrusage(resource.RUSAGE_CHILDREN)
        return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime

    with model() as env:
        for front, command in {
            "command line": RUN,
            "Python": [sys.executable, "-c", PYTHON],
        }.items():
            rounds = [
                {name: cpu_seconds(command, env, *setup) for name, setup in setups.items()}
                for _ in range(9)
            ]
            medians = {name: median(each[name] for each in rounds) for name in setups}
            show(f"1,000 items, {front}, CPU seconds", **medians)


BENCHMARKS = (rows, portfolio, first_run)

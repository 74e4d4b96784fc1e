"""What a job on a table uses, through each interface that offers it, at two sizes."""

import asyncio
import json
import random

from benchmarks.harness import show
from benchmarks.interfaces import FRONTS, deployment, open_fronts, seconds_of, server
from benchmarks.tables import DOCUMENT, TABLE
from fanfold.handles import Handle
from tests.data.documents import picture
from tests.support import MAIN, plan, specialist

SIZES = (700, 7_000)
IMAGE_SIZES = (30, 300)
WORDS = ("export", "stops", "second", "page", "support", "form", "down", "again", "since", "Monday")
LABEL, COUNT, SUM_UP = TABLE["tasks"]
SPLIT, *OVER_PARTS = DOCUMENT["tasks"]
VERDICT = {"type": "object", "properties": {"verdict": {"enum": ["fine", "poor"]}}}
PLANS = {
    "labels": plan(LABEL),
    "packs": plan(LABEL | {"agent": "packer"}),
    "votes": plan(LABEL | {"votes": 3, "response_schema": VERDICT}),
    "review": plan(LABEL | {"review": {"agent": "writer", "task": "Is it fair?"}}),
    "loop": plan({"id": "twice", "type": "repeat", "max_rounds": 2, "tasks": [LABEL]}),
    "query": plan(LABEL, COUNT),
    "groups": plan(LABEL, SUM_UP),
    "images": plan(LABEL | {"files": ["${item.file}"]}),
    "split": plan(SPLIT | {"field": "text"}, *OVER_PARTS),
}
TRIGGERED = """\
---
name: Starter
description: Starts a saved plan for each message.
trigger: {type: queue_trigger, args: {queue_name: JOB, connection: Unset}, workflow: JOB}
---
"""
FILES = {f"{job}.agent.md": TRIGGERED.replace("JOB", job) for job in PLANS} | {
    f"workflows/{job}.json": json.dumps({"mcp": True, "input_schema": {"type": "array"}, **tasks})
    for job, tasks in PLANS.items()
}
FILES["packer.agent.md"] = specialist("packer", "tools: false\npack: 25\n")
FILES["main.agent.md"] = MAIN.format(
    workflows="    - agent: packer\n  max_nodes: 1000000\n  max_tokens: 1000000000\n", keys=""
)


def rows(count):
    words = random.Random(count).choices
    return [
        {"id": f"T-{n}", "team": f"team {n % (count // 50)}", "text": " ".join(words(WORDS, k=30))}
        for n in range(count)
    ]


def photos(count):
    """Each is larger than a model takes, so it is scaled."""
    files = (Handle.of("image", picture((2_000 + n, 1_500))) for n in range(count))
    return [
        {"id": f"P-{n}", "team": "a", "text": "Look.", "file": file.as_url()}
        for n, file in enumerate(files)
    ]


async def time_each(fronts, job, label):
    """A first run is not timed. With reuse on, the timed ones then buy nothing."""
    sizes, make = (IMAGE_SIZES, photos) if job == "images" else (SIZES, rows)
    for size in sizes:
        items, seconds = make(size), {}
        await fronts.python(job, items)
        await fronts.http(job, items[:50])
        for name in FRONTS:
            seconds[name] = await seconds_of(getattr(fronts, name), job, items, rounds=1)
        show(f"{label}, {size:,} rows, seconds", **seconds)


def follow_up(run):
    return json.loads(json.dumps(plan(COUNT)).replace("${each.", f"${{runs.{run}.each."))


async def time_trial_and_exports(fronts):
    async def frame(run):
        assert len((await fronts.app.results(run, "each")).to_pandas()) == size

    async def download(run, format):
        url = f"/api/runs/{run}/export/each"
        (await fronts.web.get(url, params={"format": format})).raise_for_status()

    for size in SIZES:
        run = (await fronts.app.run("labels", rows(size)))["workflow_id"]
        (fronts.app.root / "input.json").write_text(json.dumps(rows(size)))
        trial = "run", "groups", "--input", "input.json", "--sample", "20"
        seconds = {"trial": await seconds_of(fronts.command, *trial)}
        (fronts.app.root / "follow.json").write_text(json.dumps(then := follow_up(run)))
        seconds["python_follow_up"] = await seconds_of(fronts.app.run, then)
        seconds["cli_follow_up"] = await seconds_of(fronts.command, "run", "follow.json")
        seconds["frame"] = await seconds_of(frame, run)
        for format in ("csv", "xlsx", "parquet"):
            seconds[f"cli_{format}"] = await seconds_of(
                fronts.command, "export", run, f"a.{format}"
            )
            seconds[f"http_{format}"] = await seconds_of(download, run, format)
        show(f"A trial, a follow-up and exports, {size:,} rows, seconds", **seconds)


async def first_runs(*place):
    async with open_fronts(*place) as fronts:
        for job in PLANS:
            await time_each(fronts, job, job)
        await time_trial_and_exports(fronts)


async def second_runs(*place):
    async with open_fronts(*place) as fronts:
        await time_each(fronts, "groups", "groups, reused")


def jobs():
    for measure, reuse in (first_runs, "false"), (second_runs, "true"):
        with deployment("embedded", FILES) as (root, env):
            env = env | {"FANFOLD_REUSE": reuse}
            with server(root, env) as origin:
                asyncio.run(measure(root, env, origin))


BENCHMARKS = (jobs,)

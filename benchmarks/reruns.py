"""What reuse saves when the pull request sample runs again, and what it costs a first run."""

import asyncio
import json
import resource
import sys
import tempfile
from pathlib import Path
from statistics import median

from benchmarks.harness import FANFOLD, MAP_REDUCE, folder, model, show, timed
from fanfold.specialists.models.providers import DEFAULT_MODEL
from tests.samples.portfolio import two_days

IN_FLIGHT = 64
RUN = [*FANFOLD, "run", "plan.json", "--input", "rows.json", "--json"]
PYTHON = """
import asyncio, json, fanfold

async def main():
    async with fanfold.App(".") as app:
        status = await app.run(json.load(open("plan.json")), json.load(open("rows.json")))
    assert status["runtime_status"] == "Completed"

asyncio.run(main())
"""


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


BENCHMARKS = (portfolio, first_run)

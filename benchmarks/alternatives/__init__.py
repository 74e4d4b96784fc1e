"""Fanfold beside the libraries that people pick for this job, as whole processes on one model.

It prints a Markdown table, and draws the manual's chart from it.
"""

import signal
from statistics import median

from benchmarks import chart
from benchmarks.alternatives.contenders.job import IN_FLIGHT
from benchmarks.alternatives.installing import installed
from benchmarks.alternatives.process import TIMEOUT
from benchmarks.alternatives.running import job
from benchmarks.harness import ROOT

NAMES = ("Fanfold", "LangGraph", "DocETL", "Curator", "fenic")
SMALL, LARGE, ROUNDS = 300, 3_000, 3
SECONDS = 0.25
"""A call's mean time, where the model is not instant."""


def size(environment):
    files = (path for path in environment.rglob("*") if not path.is_dir())
    yield "Installed, MB", sum(path.lstat().st_size for path in files) >> 20


def speed(environment):
    for tickets in (SMALL, LARGE):
        with job(environment, tickets) as work:
            outcome = work.run_right()
        yield f"{tickets:,} tickets, seconds", outcome.seconds
        yield f"{tickets:,} tickets, peak MB", outcome.megabytes


def bill(label, work):
    work.run_right()
    yield f"{label}, calls", work.provider.calls
    yield f"{label}, prompt tokens", work.provider.tokens


def rerun(environment):
    with job(environment, SMALL) as work:
        yield from bill("First run", work)
        yield from bill("Unchanged", work)
        work.change()
        yield from bill("5% of tickets changed", work)


def tools(environment):
    with job(environment, SMALL, "tools") as work:
        yield from bill("With a tool, first run", work)
        work.change()
        yield from bill("5% of its results changed", work)


def rate_limits(environment):
    """The time is from the first call to the last reply, so start-up does not count again."""
    at_once, a_second = 8, 30
    for label, limit, map_seconds in (
        (f"{a_second} calls a second", {"a_second": a_second}, SMALL / a_second - 1 + SECONDS),
        (f"{at_once} calls at a time", {"at_once": at_once}, SMALL / at_once * SECONDS),
    ):
        with job(environment, SMALL, seconds=SECONDS, **limit) as work:
            outcome = work.run()
            provider, lost = work.provider, work.mistakes()
        ratio = (provider.last_reply - provider.first_call) / (map_seconds + SECONDS)
        if outcome.exit == -signal.SIGKILL:
            ratio = lost = f"not done in {TIMEOUT} s"
        elif outcome.exit:
            ratio = "failed"
        yield f"{label}, time over the ideal", ratio
        yield f"{label}, calls refused", provider.refused
        yield f"{label}, tickets lost", lost


def crash(environment):
    """The model works on no more calls than are allowed in flight, since fenic sends them all."""
    with job(environment, SMALL, seconds=SECONDS, slots=IN_FLIGHT) as work:
        assert work.run(kill_after=SMALL // 2).exit == -signal.SIGKILL, work.output()
        before = work.provider.calls
        work.run_right()
    yield "Killed halfway, calls bought twice", before + work.provider.calls - (SMALL + 1)


def cached_agents(environment):
    """DocETL's agents buy everything again by default. This is what its cache gives instead."""
    with job(environment, SMALL, "tools", "cached") as work:
        work.run_right()
        work.change()
        work.run()
        calls, stale = work.provider.calls, work.mistakes()
    print(f"\nDocETL with Agent(cache=True): the rerun makes {calls} calls, and {stale} are stale.")


def in_turn(measure, environments, rounds):
    """For each of the measure's labels, each contender's median."""
    figures = {}
    for _ in range(rounds):
        for name, environment in environments.items():
            for label, value in measure(environment):
                figures.setdefault(label, {}).setdefault(name, []).append(value)
    return {label: {name: median(row[name]) for name in row} for label, row in figures.items()}


def line(label, row):
    ours, *others = row.values()
    best = min(value for value in others if not isinstance(value, str))
    ratio = f"{best / ours:.2f}" if ours and not isinstance(ours, str) else ""
    formats = {float: ".2f", int: ",", str: ""}
    cells = (format(value, formats[type(value)]) for value in row.values())
    return f"| {label} | {' | '.join(cells)} | {ratio} |"


def side_by_side():
    with installed(NAMES) as environments:
        print(f"| | {' | '.join(NAMES)} | The best other over Fanfold |")
        print("|---" * (len(NAMES) + 2) + "|")
        table = {}
        for measure in (speed, size, rerun, tools, rate_limits, crash):
            rows = in_turn(measure, environments, ROUNDS if measure is speed else 1)
            print(*(line(*row) for row in rows.items()), sep="\n", flush=True)
            table |= rows
        cached_agents(environments["DocETL"])
    panels = {
        "Seconds": table[f"{LARGE:,} tickets, seconds"],
        "Peak memory, MB": table[f"{LARGE:,} tickets, peak MB"],
    }
    title = f"{LARGE:,} tickets and a reduce, whole process, instant model (shorter is better)"
    (ROOT / "docs/images/speed.svg").write_text(chart.draw(title, panels))


BENCHMARKS = (side_by_side,)

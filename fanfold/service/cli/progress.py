"""Watching a run to its end: a live table on a terminal, and plain lines anywhere else."""

import asyncio
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from fanfold.service.app import BaseApp
from fanfold.service.cli import views
from fanfold.service.cli.terminal import Styled, Terminal
from fanfold.service.status.run_status import ended
from fanfold.service.status.types import Progress, TaskStatus

Show = Callable[[Progress], None]

REFRESH = 0.25
ROWS = 15
MAY_STOP = ". It may take a day. You can stop this command, and resume the run later."


async def watch(terminal: Terminal, app: BaseApp, run_id: str) -> None:
    """Drive the run until it stops. Ctrl-C suspends it, unless another process drives it."""
    terminal.note(f"Run {run_id}")
    asked: set[str] = set()
    hinted, told_of = False, list[str]()
    try:
        with _live() if sys.stderr.isatty() else _plain(terminal) as show:
            active = True
            while active:
                active = (await app.settle(run_id, REFRESH)).active
                show(run := await app.progress(run_id))
                if not hinted and (hinted := await app.is_unclaimed(run_id)):
                    terminal.note("Nothing has started yet. Is `fanfold worker` running?")
                if (out := [each["id"] for each in run["batches"] if each["id"]]) != told_of:
                    told_of = out
                    for line in views.batches(run):
                        terminal.note(*line, MAY_STOP if run["economy"] else "")
                for question in run["pending"]:
                    if question["request_id"] not in asked:
                        asked.add(question["request_id"])
                        for line in views.question(terminal, run_id, question):
                            terminal.note(*line)
    except asyncio.CancelledError:
        await app.suspend(run_id)
        raise


@contextmanager
def _plain(terminal: Terminal) -> Iterator[Show]:
    """A line when a task changes state, and for each tenth of a map."""
    told: dict[str, tuple[str, int]] = {}

    def show(run: Progress) -> None:
        for task in run["tasks"]:
            name, state = task["id"], views.state_of_task(task).text
            now = state, ended(task["counts"]) * 10 // max(task["counts"]["total"], 1)
            if state != "pending" and told.get(name) != now:
                told[name] = now
                terminal.note(f"  {name}: {state} {views.tally(task)}".rstrip())

    yield show


@contextmanager
def _live() -> Iterator[Show]:
    began = time.monotonic()
    # Whatever else is printed meanwhile passes through this console, and must come out as it is.
    console = Console(stderr=True, soft_wrap=True, markup=False, emoji=False, highlight=False)
    with Live(console=console, auto_refresh=False) as live:
        yield lambda run: live.update(_table(run, time.monotonic() - began), refresh=True)


def _table(run: Progress, seconds: float) -> Table:
    table, tasks = Table.grid(padding=(0, 2), pad_edge=True), run["tasks"]
    shown = {task["id"] for task in sorted(tasks, key=_dullness)[:ROWS]}
    for task in (task for task in tasks if task["id"] in shown):
        state, counts = views.state_of_task(task), task["counts"]
        partial = counts["failed"] and task["items"]
        bar = ProgressBar(
            max(counts["total"], 1),
            ended(task["counts"]) or bool(task["ended"]),
            width=20,
            complete_style=state.style,
            finished_style="yellow" if partial else state.style,
        )
        name, role = Styled(task["id"], "bold"), Styled(views.does(task), "dim")
        table.add_row(Text(*name), Text(*role), bar, Text(*state), Text(views.tally(task)))
    hidden = f", {len(tasks) - ROWS:,} more tasks" if len(tasks) > ROWS else ""
    spent = views.spending_of_run(run)
    table.caption = Text(f"  {seconds:.0f} s, {spent}{hidden}", "dim", justify="left")
    return table


def _dullness(task: TaskStatus) -> tuple[bool, bool]:
    """Tasks that are running or have failures come first, and those that succeeded last."""
    succeeded = task["state"] in ("completed", "skipped") and not task["counts"]["failed"]
    return succeeded, task["state"] == "pending"

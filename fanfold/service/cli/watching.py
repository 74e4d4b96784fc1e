"""Watching a run to its end: a live table on a terminal, and plain lines anywhere else."""

import asyncio
import math
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from msgspec import to_builtins
from rich.console import Console
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from fanfold.orchestration.progress import TaskProgress, summarize
from fanfold.orchestration.records import SETTLED
from fanfold.service.app import App
from fanfold.service.cli import views
from fanfold.service.cli.terminal import Styled, Terminal

Show = Callable[[list[TaskProgress]], None]

REFRESH = 0.25
ROWS = 15
UNCLAIMED = 10


async def watch(terminal: Terminal, app: App, run_id: str) -> None:
    """Drive the run until it stops. Ctrl-C suspends it, unless another process drives it."""
    terminal.note(f"Run {run_id}")
    asked: set[str] = set()
    patience = math.inf if app.engine.driver else time.monotonic() + UNCLAIMED
    try:
        with _live() if sys.stderr.isatty() else _plain(terminal) as show:
            active = True
            while active:
                active = (await app.settle(run_id, REFRESH)).active
                tasks = await app.progress(run_id)
                show(tasks)
                if time.monotonic() > patience and all(task.state == "pending" for task in tasks):
                    terminal.note("Nothing has started yet. Is `fanfold worker` running?")
                    patience = math.inf
                waiting = any(task.state == "waiting" for task in tasks)
                for request in await app.pending(run_id) if waiting else ():
                    if request.request_id not in asked:
                        asked.add(request.request_id)
                        for line in views.question(terminal, run_id, request):
                            terminal.note(*line)
    except asyncio.CancelledError:
        if (await app.find(run_id)).driver == app.engine.driver:
            await app.suspend(run_id)
        raise


def _settled(task: TaskProgress) -> int:
    return task.counts.completed + task.counts.failed + task.counts.skipped


@contextmanager
def _plain(terminal: Terminal) -> Iterator[Show]:
    """A line when a task changes state, and for each tenth of a map."""
    told: dict[str, tuple[str, int]] = {}

    def show(tasks: list[TaskProgress]) -> None:
        for task in tasks:
            now = task.state, _settled(task) * 10 // max(task.counts.total, 1)
            if task.state != "pending" and told.get(task.vertex.id) != now:
                told[task.vertex.id] = now
                terminal.note(f"  {task.vertex.id}: {task.state} {views.tally(task)}".rstrip())

    yield show


@contextmanager
def _live() -> Iterator[Show]:
    began = time.monotonic()
    # Whatever else is printed meanwhile passes through this console, and must come out as it is.
    console = Console(stderr=True, soft_wrap=True, markup=False, emoji=False, highlight=False)
    with Live(console=console, auto_refresh=False) as live:
        yield lambda tasks: live.update(_table(tasks, time.monotonic() - began), refresh=True)


def _table(tasks: list[TaskProgress], seconds: float) -> Table:
    table = Table.grid(padding=(0, 2), pad_edge=True)
    urgent = sorted(tasks, key=lambda t: (t.succeeded, t.state == "pending"))[:ROWS]
    shown = {task.vertex.id for task in urgent}
    for task in (task for task in tasks if task.vertex.id in shown):
        state = views.coloured(task.state)
        bar = ProgressBar(
            max(task.counts.total, 1),
            _settled(task) or task.state in SETTLED,
            width=20,
            complete_style=state.style,
            finished_style="yellow" if task.counts.failed and task.expanded else state.style,
        )
        name, role = Styled(task.vertex.id, "bold"), Styled(views.role(task.vertex), "dim")
        table.add_row(Text(*name), Text(*role), bar, Text(*state), Text(views.tally(task)))
    hidden = f", {len(tasks) - ROWS:,} more tasks" if len(tasks) > ROWS else ""
    spent = views.spending(to_builtins(summarize(tasks).usage))
    table.caption = Text(f"  {seconds:.0f} s, {spent}{hidden}", "dim", justify="left")
    return table

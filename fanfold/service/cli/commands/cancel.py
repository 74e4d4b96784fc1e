"""`cancel` and `terminate`."""

from typing import Annotated

from typer import Option

from fanfold.service.cli import views
from fanfold.service.cli.arguments import open_runs
from fanfold.service.cli.options import HERE, Folder, Json, RunId
from fanfold.service.cli.terminal import Terminal
from fanfold.service.runs import Runs

Reason = Annotated[str, Option(metavar="TEXT", help="Shown in the run's status.")]


async def _show(terminal: Terminal, stored: Runs, run_id: str) -> None:
    status = await stored.status(run_id, inline=0)
    terminal.report(status, [views.headline(status)])


async def cancel(
    terminal: Terminal,
    run_id: RunId,
    reason: Reason = "canceled by the operator",
    folder: Folder = HERE,
    as_json: Json = False,
) -> None:
    """Stop a run. It keeps its results and can be resumed.

    \b
    fanfold cancel 4f1c9e0b7a2d63c85e10 --reason "wrong input"
    """
    async with open_runs(terminal) as stored:
        await stored.cancel(run_id, reason)
        await _show(terminal, stored, run_id)


async def terminate(
    terminal: Terminal,
    run_id: RunId,
    reason: Reason = "terminated by the operator",
    folder: Folder = HERE,
    as_json: Json = False,
) -> None:
    """End a run for good. Its results stay readable.

    \b
    fanfold terminate 4f1c9e0b7a2d63c85e10
    """
    async with open_runs(terminal) as stored:
        await stored.terminate(run_id, reason)
        await _show(terminal, stored, run_id)

"""`cancel` and `terminate`."""

from typing import Annotated

from typer import Option

from fanfold.service.cli import views
from fanfold.service.cli.arguments import open_app, open_runs
from fanfold.service.cli.options import HERE, Folder, Json, RunId
from fanfold.service.cli.process import FAILED
from fanfold.service.cli.terminal import Terminal
from fanfold.service.runs import Runs

Reason = Annotated[str, Option(metavar="TEXT", help="Shown in the run's status.")]


async def _show(terminal: Terminal, stored: Runs, run_id: str) -> int:
    if await stored.batches_out(await stored.find(run_id)):
        terminal.note("Cancelling its batches. The provider may take ten minutes over that.")
        async with open_app(terminal) as app:
            await app.cancel_batches(run_id)
    status = await stored.status(run_id, inline=0)
    terminal.report(status, [views.headline(status), *views.batches(status)])
    if status["batches"]:
        terminal.note("A batch is still out. The run's log says why; run this command again.")
    return FAILED if status["batches"] else 0


async def cancel(
    terminal: Terminal,
    run_id: RunId,
    reason: Reason = "canceled by the operator",
    folder: Folder = HERE,
    as_json: Json = False,
) -> int:
    """Stop a run. It keeps its results and can be resumed.

    \b
    fanfold cancel 4f1c9e0b7a2d63c85e10 --reason "wrong input"
    """
    async with open_runs(terminal) as stored:
        await stored.cancel(run_id, reason)
        return await _show(terminal, stored, run_id)


async def terminate(
    terminal: Terminal,
    run_id: RunId,
    reason: Reason = "terminated by the operator",
    folder: Folder = HERE,
    as_json: Json = False,
) -> int:
    """End a run for good. Its results stay readable.

    \b
    fanfold terminate 4f1c9e0b7a2d63c85e10
    """
    async with open_runs(terminal) as stored:
        await stored.terminate(run_id, reason)
        return await _show(terminal, stored, run_id)

"""`status`."""

from typing import Annotated

from typer import Option

from fanfold.service.cli import views
from fanfold.service.cli.arguments import open_runs
from fanfold.service.cli.options import HERE, Folder, Json, RunId
from fanfold.service.cli.terminal import Styled, Terminal
from fanfold.service.results.status_json import status_json


async def status(
    terminal: Terminal,
    run_id: RunId,
    plan: Annotated[bool, Option("--plan", help="Print the run's plan instead.")] = False,
    folder: Folder = HERE,
    as_json: Json = False,
) -> None:
    """Show a run's tasks, errors and results.

    \b
    fanfold status 4f1c9e0b7a2d63c85e10
    fanfold status 4f1c9e0b7a2d63c85e10 --plan > plan.json
    """
    async with open_runs(terminal) as stored:
        if plan:
            terminal.json(await stored.plan_as_authored(await stored.find(run_id)))
            return
        if as_json:
            await terminal.json_pieces(status_json(stored, run_id))
            return
        run = await stored.status(run_id, inline=views.SHOWN_BYTES, final=True)
        abandoned = await stored.is_abandoned(run_id)
    lines = [views.headline(run), *views.tasks(run), *views.batches(run)]
    for asked in run["pending"]:
        lines += views.question(terminal, run_id, asked)
    if abandoned:
        gone = "The process that drove this run has gone, and nothing is running."
        lines += [[Styled(gone, "yellow")], ["Continue: ", terminal.command("resume", run_id)]]
    lines += views.trial(run)
    for view in (views.trouble, views.way_on, views.results):
        lines += view(terminal, run)
    terminal.report(run, lines)

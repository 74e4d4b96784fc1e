"""`run` and `resume`."""

import asyncio
import time
from contextlib import suppress
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from fanfold.service.cli import views
from fanfold.service.cli.opening import open_app, read_input, read_plan
from fanfold.service.cli.options import HERE, Folder, Input, Json, Owner, RunId
from fanfold.service.cli.process import FAILED, PARTIAL, interrupt_on_sigterm
from fanfold.service.cli.terminal import Styled, Terminal
from fanfold.service.status import Status

if TYPE_CHECKING:
    from fanfold.service.app import App


async def run(
    terminal: Terminal,
    plan: Annotated[
        str, Argument(metavar="PLAN", help="A JSON or YAML plan, or a workflow's name.")
    ],
    input: Input = None,
    agent: Owner = None,
    key: Annotated[
        str | None, Option(metavar="KEY", help="The same key continues or returns the same run.")
    ] = None,
    folder: Folder = HERE,
    as_json: Json = False,
) -> int:
    """Run a plan to its end.

    Exit status: 0 complete; 1 failed, canceled or suspended; 2 refused, and nothing ran;
    3 complete but partial. Ctrl-C suspends the run.

    \b
    fanfold run plan.yaml --input rows.csv
    fanfold run plan.yaml --input rows.csv --key monday > result.json
    """
    terminal.reserve()
    async with open_app(terminal) as app:
        began = time.time()
        run_id = await app.start(read_plan(app, plan), read_input(input), agent=agent, key=key)
        if (found := await app.find(run_id)).updated < began and not found.active:
            old = (
                f"The key {key!r} belongs to a run that has ended. This is its result; nothing ran."
            )
            terminal.note(Styled(old, "yellow"))
        return await _finish(terminal, app, run_id)


async def resume(
    terminal: Terminal,
    run_id: RunId,
    max_tokens: Annotated[
        int | None, Option(min=1, metavar="N", help="A new token budget for the whole run.")
    ] = None,
    folder: Folder = HERE,
    as_json: Json = False,
) -> int:
    """Run again what is unfinished or failed.

    Finished results are kept. Output and exit status are those of `run`.

    \b
    fanfold resume 4f1c9e0b7a2d63c85e10
    fanfold resume 4f1c9e0b7a2d63c85e10 --max-tokens 50000000
    """
    terminal.reserve()
    async with open_app(terminal) as app:
        await app.resume(run_id, max_tokens=max_tokens)
        return await _finish(terminal, app, run_id)


async def _finish(terminal: Terminal, app: "App", run_id: str) -> int:
    status = await follow(terminal, app, run_id)
    if terminal.as_json or not terminal.out.isatty():
        terminal.json(await app.status(run_id))
    else:
        terminal.report(status, views.results(terminal, status))
    return exit_status(status)


async def follow(terminal: Terminal, app: "App", run_id: str) -> Status:
    """`drive`, and say how the run ended."""
    status = await drive(terminal, app, run_id)
    ending = *views.trouble(terminal, status), *views.way_on(terminal, status)
    for line in (views.headline(status), *ending):
        terminal.note(*line)
    return status


async def drive(terminal: Terminal, app: "App", run_id: str) -> Status:
    """Show a run until it stops or Ctrl-C is pressed. The status has its final results."""
    from fanfold.service.cli.watching import watch

    interrupt_on_sigterm()
    with suppress(asyncio.CancelledError):
        await watch(terminal, app, run_id)
    return await app.status(run_id, inline=views.SHOWN_BYTES, final=True)


def exit_status(status: Status) -> int:
    if status["runtime_status"] != "Completed":
        return FAILED
    return PARTIAL if status["partial"] else 0

"""Following a run to its end, and saying how it ended."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import suppress
from typing import TYPE_CHECKING

from fanfold.data.writers.text import cell_text
from fanfold.service.cli import views
from fanfold.service.cli.process import FAILED, PARTIAL, interrupt_on_sigterm
from fanfold.service.cli.terminal import Part, Styled, Terminal
from fanfold.service.results import rows
from fanfold.service.status.types import Status
from fanfold.wording import one_line

if TYPE_CHECKING:
    from fanfold.service.app import BaseApp


async def follow(terminal: Terminal, app: "BaseApp", run_id: str) -> Status:
    """`drive`, and say how the run ended."""
    status = await drive(terminal, app, run_id)
    if status["trial"]:
        async for line in _answers(app, run_id):
            terminal.note(*line)
    ending = (
        *views.batches(status),
        *views.trouble(terminal, status),
        *views.way_on(terminal, status),
        *views.trial(status),
    )
    for line in (views.headline(status), *ending):
        terminal.note(*line)
    return status


async def _answers(app: "BaseApp", run_id: str) -> AsyncIterator[list[Part]]:
    """Each item that a trial gave a specialist, with the start of its answer."""
    run = await app.find(run_id)
    for name in (
        t["id"]
        for t in (await app.progress(run_id))["tasks"]
        if t["type"] == "sub_agent" and t["items"]
    ):
        yield [Styled(name, "bold")]
        async for page in rows.rows(app, run, await app.task(run, name)):
            for row in page:
                answer = (
                    cell_text(row.result) if row.status == "completed" else row.error or row.status
                )
                yield [Styled(f"  {one_line(cell_text(row.source), 96)}", "dim")]
                yield [f"    {one_line(answer, 500)}"]


async def drive(terminal: Terminal, app: "BaseApp", run_id: str) -> Status:
    """Show a run until it stops or Ctrl-C is pressed. The status has its final results."""
    from fanfold.service.cli.progress import watch

    interrupt_on_sigterm()
    with suppress(asyncio.CancelledError):
        await watch(terminal, app, run_id)
    return await app.status(run_id, inline=views.SHOWN_BYTES, final=True)


def exit_status(status: Status) -> int:
    if status["runtime_status"] != "Completed":
        return FAILED
    return PARTIAL if status["partial"] else 0

"""`send` and `resend`: a trigger's queue."""

import asyncio
import time
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from fanfold.service.cli.arguments import open_app, open_runs, show_reading
from fanfold.service.cli.options import HERE, Folder, Json, given_path
from fanfold.service.cli.table_options import NO_OPTIONS, TableOptions, reads_tables
from fanfold.service.cli.terminal import Terminal
from fanfold.service.triggers import queues, set_aside
from fanfold.wording import one_line

if TYPE_CHECKING:
    from fanfold.service.app import BaseApp

PATIENCE = {"queued": 1.0, "sent": 5.0, "taken": 30.0}
"""For how many seconds `resend` follows a message that is in each state."""
POLL = 0.1


@reads_tables
async def send(
    terminal: Terminal,
    queue: Annotated[str, Argument(metavar="QUEUE", help="A trigger's queue_name.")],
    file: Annotated[
        str, Argument(metavar="PATH", help="The message. A table, YAML or a folder goes as JSON.")
    ],
    table: TableOptions = NO_OPTIONS,
    folder: Folder = HERE,
    as_json: Json = False,
) -> None:
    """Put a message on a trigger's queue, for `serve` to take.

    \b
    fanfold send pr-portfolio request.json
    """
    from fanfold.data.files import read_message

    terminal.reserve()
    path, layout = given_path(file), table.layout()
    async with open_app(terminal) as app:
        body, reading = read_message(path, layout, with_files=queues.takes_files(app, queue))
        if reading:
            show_reading(terminal, path, reading)
        message_id = await queues.send(app, queue, body)
    terminal.report({"queue": queue, "id": message_id}, [[f"Sent {message_id} to {queue}"]])


async def resend(
    terminal: Terminal,
    message: Annotated[str, Argument(metavar="MESSAGE", help="Its id, as `runs` lists it.")],
    discard: Annotated[bool, Option("--discard", help="Delete it instead.")] = False,
    folder: Folder = HERE,
    as_json: Json = False,
) -> None:
    """Send again a queue message that was set aside, and say what became of it.

    \b
    fanfold resend 6f1d2c3b-8a47-4e59-9b10-52c7d4e8f0a1
    """

    terminal.reserve()
    if discard:
        async with open_runs(terminal) as stored:
            await set_aside.discard(stored, message)
        terminal.report({"id": None}, [[f"Discarded {message}"]])
    else:
        async with open_app(terminal) as app:
            fate = await _followed(app, await set_aside.resend(app, message))
        lines = [[f"Sent again as {fate['id']}"], [one_line(fate["text"], 300)]]
        terminal.report(fate, lines)


async def _followed(app: "BaseApp", fate: set_aside.Fate) -> set_aside.Fate:
    began = time.monotonic()
    while time.monotonic() - began < PATIENCE.get(fate["state"], 0):
        await asyncio.sleep(POLL)
        fate = await set_aside.fate(app, fate["queue"], fate["id"])
    return fate

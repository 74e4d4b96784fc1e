"""The commands that change a run, or the store, from outside."""

from pathlib import Path
from typing import Annotated

from typer import Argument, BadParameter, Option

from fanfold.errors import Invalid, Problem
from fanfold.service.cli import views
from fanfold.service.cli.opening import NoStore, open_app, open_runs, show_reading
from fanfold.service.cli.options import HERE, Folder, Json, RunId
from fanfold.service.cli.terminal import Terminal
from fanfold.service.runs import Runs
from fanfold.service.triggers import queues, set_aside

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


async def respond(
    terminal: Terminal,
    run_id: RunId,
    request: Annotated[str, Argument(metavar="REQUEST", help="Its id, as `status` shows it.")],
    answer: Annotated[str, Argument(metavar="JSON", help="The answer.")],
    folder: Folder = HERE,
    as_json: Json = False,
) -> None:
    """Answer a question that a run waits on.

    To approve, say "approved": true beside any other fields. To refuse, answer false.

    \b
    fanfold respond 4f1c9e0b7a2d63c85e10 REQUEST '{"approved": true}'
    fanfold respond 4f1c9e0b7a2d63c85e10 REQUEST false
    """
    from fanfold.data.files import parse_data

    try:
        response = parse_data("answer", answer.encode())
    except Invalid as invalid:
        way_out = """write JSON in single quotes, such as '{"approved": true}', false or '"text"'"""
        message = f"{invalid.problems[0].message}; {way_out}"
        raise Invalid(Problem("response_invalid", "answer", message)) from None
    async with open_runs(terminal) as stored:
        await stored.respond(run_id, request, response)
        await _show(terminal, stored, run_id)


async def prune(
    terminal: Terminal,
    older_than: Annotated[
        str, Option(metavar="DURATION", help="ISO 8601, such as P7D or PT12H.")
    ] = "P30D",
    folder: Folder = HERE,
    as_json: Json = False,
) -> None:
    """Delete old stopped runs and chats.

    \b
    fanfold prune --older-than P7D
    """
    from fanfold.policy.durations import seconds

    try:
        age = seconds(older_than)
    except ValueError as error:
        raise BadParameter(str(error), param_hint="--older-than") from None
    try:
        async with open_runs(terminal) as stored:
            deleted = await stored.prune(age)
    except NoStore:
        deleted = 0
    terminal.report({"deleted": deleted}, [[f"Runs deleted: {deleted:,}"]])


async def send(
    terminal: Terminal,
    queue: Annotated[str, Argument(metavar="QUEUE", help="A trigger's queue_name.")],
    file: Annotated[
        Path, Argument(metavar="PATH", help="The message. A table, YAML or a folder goes as JSON.")
    ],
    folder: Folder = HERE,
    as_json: Json = False,
) -> None:
    """Put a message on a trigger's queue, for `serve` to take.

    \b
    fanfold send pr-portfolio request.json
    """
    from fanfold.data.files import read_message

    terminal.reserve()
    body, reading = read_message(file)
    if reading:
        show_reading(terminal, file, reading)
    async with open_app(terminal) as app:
        message_id = await queues.send(app, queue, body)
    terminal.report({"queue": queue, "id": message_id}, [[f"Sent {message_id} to {queue}"]])


async def resend(
    terminal: Terminal,
    message: Annotated[str, Argument(metavar="MESSAGE", help="Its id, as `runs` lists it.")],
    discard: Annotated[bool, Option("--discard", help="Delete it instead.")] = False,
    folder: Folder = HERE,
    as_json: Json = False,
) -> None:
    """Send again a queue message that was set aside.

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
            sent = await set_aside.resend(app, message)
        terminal.report({"id": sent}, [[f"Sent again as {sent}"]])

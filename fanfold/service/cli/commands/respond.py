"""`respond`."""

from typing import Annotated

from typer import Argument

from fanfold.errors import Invalid, Problem
from fanfold.service.cli import views
from fanfold.service.cli.arguments import open_runs
from fanfold.service.cli.options import HERE, Folder, Json, RunId
from fanfold.service.cli.terminal import Terminal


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
        status = await stored.status(run_id, inline=0)
    terminal.report(status, [views.headline(status)])

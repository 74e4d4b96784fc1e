"""`chat`: the coordinator, in a terminal."""

import re
from typing import Annotated
from uuid import uuid4

from typer import Argument, BadParameter, Option

from fanfold.service.cli.arguments import open_app, read_inputs
from fanfold.service.cli.options import HERE, INPUTS, Folder, Json, only
from fanfold.service.cli.table_options import NO_OPTIONS, TableOptions, reads_tables
from fanfold.service.cli.terminal import Terminal
from fanfold.service.visibility import SESSION


@reads_tables
async def chat(
    terminal: Terminal,
    prompt: Annotated[
        str | None, Argument(metavar="PROMPT", help="Without one, lines are read until Ctrl-D.")
    ] = None,
    attach: Annotated[
        list[str] | None, Option(metavar="PATH", help=f"Becomes ${{input}}: {INPUTS}")
    ] = None,
    table: TableOptions = NO_OPTIONS,
    session: Annotated[str | None, Option(metavar="ID", help="Go on with this chat.")] = None,
    agent: Annotated[
        str | None, Option(metavar="SLUG", help="Whom to talk to: by default main.")
    ] = None,
    folder: Folder = HERE,
    as_json: Json = False,
) -> int:
    """Talk to the coordinator, and watch the runs that it starts.

    With a PROMPT, the exit status is that of `run`.

    \b
    fanfold chat
    fanfold chat "Sort these by urgency" --attach tickets.csv --session monday
    """
    from fanfold.service.cli.conversation import Conversation

    if as_json and prompt is None:
        raise BadParameter("needs a PROMPT", param_hint="--json")
    if session is not None and not re.fullmatch(SESSION, session):
        raise BadParameter("use up to 128 letters, digits, '.', '_' or '-'", param_hint="--session")
    terminal.reserve()
    path = only("--attach", attach)
    async with open_app(terminal) as app:
        agents = app.catalog.agents
        slug = agent or (next(iter(agents)) if len(agents) == 1 else "main")
        app.runner.require([slug])
        conversation = Conversation(terminal, app, slug, session or uuid4().hex[:12])
        attached = read_inputs(terminal, app, {"": path} if path else {}, table)
        file = path.resolve().name if path else None
        if prompt is not None:
            return await conversation.turn(prompt, attached, file)
        await conversation.listen(attached, file)
        return 0

"""`prune`."""

from typing import Annotated

from typer import BadParameter, Option

from fanfold.service.cli.arguments import NoStore, open_runs
from fanfold.service.cli.options import HERE, Folder, Json
from fanfold.service.cli.terminal import Terminal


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

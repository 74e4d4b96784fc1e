"""`runs`."""

from typing import Annotated

from typer import Option

from fanfold.service.cli import views
from fanfold.service.cli.arguments import NoStore, open_runs
from fanfold.service.cli.options import HERE, Folder, Json
from fanfold.service.cli.terminal import Part, Styled, Terminal, columns
from fanfold.service.run_search import RunFilter, RunSearch, moment
from fanfold.service.status.types import Summary
from fanfold.service.triggers import set_aside
from fanfold.wording import one_line


async def runs(
    terminal: Terminal,
    limit: Annotated[int, Option(min=1, max=1_000_000, metavar="N", help="How many.")] = 25,
    search: Annotated[
        str | None, Option(metavar="WORDS", help="Only with these in the title, input or failures.")
    ] = None,
    file: Annotated[
        str | None, Option(metavar="NAME", help="Only with this in the file's name.")
    ] = None,
    error: Annotated[
        str | None, Option(metavar="CODE", help="Only where the run or a node failed with this.")
    ] = None,
    since: Annotated[
        str | None, Option(metavar="DATE", help="Only from this day or time on.")
    ] = None,
    until: Annotated[
        str | None, Option(metavar="DATE", help="Only up to this day or time.")
    ] = None,
    folder: Folder = HERE,
    as_json: Json = False,
) -> None:
    """List the newest runs, and queue messages that were set aside.

    \b
    fanfold runs
    fanfold runs --limit 100 --json
    fanfold runs --since 2026-03-01 --file tickets --error subagent_timeout
    """
    first, last = moment("--since", since), moment("--until", until, is_end=True)
    wanted = RunFilter(
        search=search or "", file=file or "", error=error or "", since=first, until=last
    )
    try:
        async with open_runs(terminal) as stored:
            found = await RunSearch(stored).newest(wanted, limit)
            messages = await set_aside.listed(stored)
    except NoStore:
        found, messages = [], []
    none = "No runs yet." if wanted == RunFilter() else "No runs match."
    lines = [*(_runs(found) if found else [[none]]), *_set_aside(terminal, messages)]
    terminal.report({"workflows": found, "set_aside": messages}, lines)


def _runs(found: list[Summary]) -> views.Lines:
    titles = ("ID", "STATUS", "NODES", "TOKENS", "STARTED", "OF", "FILE", "ERROR")
    rows: list[list[Part]] = [[Styled(title, "bold") for title in titles]]
    rows += (
        [
            each["workflow_id"],
            views.state_of_run(each),
            "{:,}/{:,}".format(
                each["counts"]["completed"] + each["counts"]["skipped"], each["counts"]["total"]
            ),
            f"{each['usage']['total_tokens']:,}",
            views.local_time(each["created_time"]),
            each["workflow"] or each["agent"],
            one_line(each["input_file"] or "", 30),
            each["error"]["code"] if each["error"] else "",
        ]
        for each in found
    )
    yield from columns(rows)


def _set_aside(terminal: Terminal, messages: list[set_aside.Listed]) -> views.Lines:
    if not messages:
        return
    yield []
    yield [Styled("Queue messages that were set aside", "yellow")]
    rows: list[list[Part]] = [
        [
            each["id"],
            each["queue"],
            views.local_time(each["insertion_time"]),
            Styled(each["error_code"], "red"),
            one_line(each["body"], 40),
            one_line(each["error"], 160),
        ]
        for each in messages
    ]
    yield from columns(rows, "  ")
    yield ["Try one again: ", terminal.command("resend", messages[0]["id"])]

"""`logs`: from an error code in a status to its cause."""

from datetime import datetime
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from fanfold.errors import Invalid, NotFound, Problem, suggest
from fanfold.service.cli import causes, transcripts, views
from fanfold.service.cli.arguments import open_runs
from fanfold.service.cli.options import HERE, Folder, Json, RunId
from fanfold.service.cli.terminal import Part, Styled, Terminal

if TYPE_CHECKING:
    from fanfold.logs import Entry
    from fanfold.service.status.timeline.picture import Time

_PLACED = {"seq", "time", "level", "event", "workflow_id", "node_id"}
_COLOURS = {"warning": "yellow", "error": "red", "critical": "red"}
INLINE = 60


async def logs(
    terminal: Terminal,
    run_id: RunId,
    node: Annotated[
        str | None, Option(metavar="NODE", help="A task, an item such as 'review[7]', or a chunk.")
    ] = None,
    follow: Annotated[bool, Option("--follow", "-f", help="Go on until the run stops.")] = False,
    summary: Annotated[bool, Option("--summary", help="Only the failures, by cause.")] = False,
    transcript: Annotated[
        bool, Option("--transcript", help="What the --node's model was sent and said, whole.")
    ] = False,
    folder: Folder = HERE,
    as_json: Json = False,
) -> None:
    """Show a run's log, and why it failed.

    \b
    fanfold logs 4f1c9e0b7a2d63c85e10 --summary
    fanfold logs 4f1c9e0b7a2d63c85e10 --node 'review[7]'
    fanfold logs 4f1c9e0b7a2d63c85e10 --node 'review[7]' --transcript
    """
    if transcript:
        if not node or follow or summary:
            message = "needs --node, and goes with neither --follow nor --summary"
            raise Invalid(Problem("value_invalid", "--transcript", message))
        async with open_runs(terminal) as stored:
            steps = await stored.transcript(run_id, node)
        terminal.report({"steps": steps}, transcripts.lines(steps))
        return
    from fanfold.service.status.timeline import Timelines

    found, entries, seen = causes.LoggedCauses(), [], False
    async with open_runs(terminal) as stored:
        async for entry in stored.logs(run_id, node=node, follow=follow):
            found.add(entry)
            seen = True
            if summary:
                continue
            if not as_json:
                terminal.report(entry, _lines(entry))
            elif follow:
                terminal.json(entry, indent=0)
            else:
                entries.append(entry)
        run = await stored.progress(run_id)
        time = await Timelines(stored).of_node(await stored.find(run_id), node) if node else None
    if node and not seen:
        started = suggest(node, (task["id"] for task in run["tasks"] if task["started"]))
        raise NotFound(f"nothing is logged for the node {node[:100]!r}; {started}")
    groups = found.groups(None if node else run["error"])
    if summary or not (as_json and follow):
        told = list(causes.lines(terminal, run_id, groups, found.refusals))
        whole: dict[str, Any] = {"workflow_id": run_id, "causes": groups, "entries": entries}
        if time:
            whole["time"] = time
        lines = (told[1:] or [["No failures."]]) if summary else [*_time(time), *told]
        terminal.report(whole, lines)


def _time(time: "Time | None") -> views.Lines:
    if time and time["seconds"]:
        kinds = (f"{kind} {seconds:,} s" for kind, seconds in time["seconds"].items())
        title = "Time of the average node: " if time["nodes"] > 1 else "Time: "
        yield []
        yield [Styled(title, "bold"), ", ".join(kinds)]


def _lines(entry: "Entry") -> views.Lines:
    """Long values go below, each line marked, so that none can pass for an entry."""
    fields = {k: str(v) for k, v in entry.items() if k not in _PLACED and v is not None}
    below = {k: v for k, v in fields.items() if len(v) > INLINE or "\n" in v}
    event, _, rest = str(entry["event"]).partition("\n")
    line: list[Part] = [Styled(f"{datetime.fromtimestamp(entry['time']):%H:%M:%S.%f}"[:-3], "dim")]
    line += [
        " ",
        entry.get("node_id") or "run",
        " ",
        Styled(event, _COLOURS.get(entry["level"], "bold")),
    ]
    for name, value in fields.items():
        if name not in below:
            line += [Styled(f" {name}=", "dim"), value]
    yield line
    if rest:
        yield [views.quoted(rest)]
    for name, value in below.items():
        yield [Styled(f"    {name}:", "dim")]
        yield [views.quoted(value)]

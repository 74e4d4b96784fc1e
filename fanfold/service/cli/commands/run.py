"""`run` and `resume`."""

import time
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from fanfold import limits
from fanfold.orchestration.records import Graph
from fanfold.service.cli import outputs, views
from fanfold.service.cli.arguments import layouts, open_app, read_inputs, read_plan
from fanfold.service.cli.follow import exit_status, follow
from fanfold.service.cli.options import HERE, Folder, Input, Json, Owner, RunId, inputs
from fanfold.service.cli.process import FAILED
from fanfold.service.cli.table_options import NO_OPTIONS, TableOptions, reads_tables
from fanfold.service.cli.terminal import Styled, Terminal
from fanfold.service.results.candidates import stored_graph
from fanfold.service.results.status_json import status_json

if TYPE_CHECKING:
    from fanfold.service.app import BaseApp
Outputs = Annotated[
    list[str] | None,
    Option(
        "--output",
        metavar="[TASK=]FILE",
        help="Also write a result to this file, as `export` does. It may be repeated.",
    ),
]
Economy = Annotated[
    bool | None,
    Option("--economy/--no-economy", help="Pay half, and wait up to a day.", show_default=False),
]


@reads_tables
async def run(
    terminal: Terminal,
    plan: Annotated[
        str, Argument(metavar="PLAN", help="A JSON or YAML plan, or a workflow's name.")
    ],
    input: Input = None,
    table: TableOptions = NO_OPTIONS,
    output: Outputs = None,
    agent: Owner = None,
    key: Annotated[
        str | None, Option(metavar="KEY", help="The same key continues or returns the same run.")
    ] = None,
    sample: Annotated[
        int | None,
        Option(min=1, metavar="N", help="Try each map on N items, and project the whole run."),
    ] = None,
    fresh: Annotated[bool, Option("--fresh", help="Reuse no reply of an earlier run.")] = False,
    economy: Economy = None,
    folder: Folder = HERE,
    as_json: Json = False,
) -> int:
    """Run a plan to its end.

    Exit status: 0 complete; 1 failed, canceled or suspended; 2 refused, and nothing ran;
    3 complete but partial. Ctrl-C suspends the run.

    \b
    fanfold run plan.yaml --input rows.csv --sample 20
    fanfold run plan.yaml --input rows.csv --output table.xlsx --output report.md
    fanfold run plan.yaml --input rows.csv --key monday > result.json
    """
    terminal.reserve()
    async with open_app(terminal) as app:
        began, files, paths = time.time(), [], inputs(input)
        value = read_inputs(terminal, app, paths, table, tasks := read_plan(app, plan))
        if output:
            read = [Path(plan), *_files_read(paths, table, value)]
            files = outputs.check_all(
                output, await _graph(app, tasks, agent), read, trial=bool(sample)
            )
        source = tasks if isinstance(tasks, str) else Path(plan)
        sheets = sorted(table.sheet or ())
        job = None if key else _job_name(source, *(paths[name] for name in sorted(paths)), *sheets)
        names = ", ".join(path.resolve().name for path in paths.values())
        run_id = await app.start(
            tasks,
            value,
            agent=agent,
            key=key,
            fresh=fresh,
            economy=economy,
            sample=sample,
            file=names,
            job=job,
        )
        found = await app.find(run_id)
        if found.series and (previous := found.series.previous):
            terminal.note(
                f"This takes over from the unfinished run {previous}. Tools are called again, and "
                "the same task on the same item has the same idempotency key."
            )
        if found.allowance.economy:
            for model in await app.at_full_price(found):
                terminal.note(Styled("note: ", "yellow"), f"{model} has no known half price")
        if found.updated < began and not found.active:
            old = (
                f"The key {key!r} belongs to a run that has ended. This is its result; nothing ran."
            )
            terminal.note(Styled(old, "yellow"))
        return await _finish(terminal, app, run_id, files)


def _files_read(paths: dict[str, Path], table: TableOptions, value: Any) -> Iterator[Path]:
    from fanfold.data.files import table_files

    for name, layout in layouts(paths, table).items():
        path = paths[name]
        yield from table_files(path, layout) or outputs.files_of(
            path, value[name] if name else value
        )


def _job_name(*parts: Path | str | None) -> str:
    """The same files are the same job, whatever has been edited in them."""
    return repr([str(each.resolve()) if isinstance(each, Path) else each for each in parts])


async def _graph(app: "BaseApp", plan: Any, agent: str | None) -> Graph:
    from fanfold.orchestration.graph import graph_of
    from fanfold.policy.expand import expand
    from fanfold.policy.plan_shapes import UNSEEN

    checked, policy = app.checked(plan, UNSEEN, agent, await app.earlier_runs(plan, agent))
    return graph_of(expand(checked, policy.tools), {})


async def resume(
    terminal: Terminal,
    run_id: RunId,
    max_nodes: Annotated[
        int | None, Option(min=1, max=limits.NODES, metavar="N", help="A new limit on its nodes.")
    ] = None,
    max_tokens: Annotated[
        int | None, Option(min=1, metavar="N", help="A new token budget for the whole run.")
    ] = None,
    max_cost: Annotated[
        float | None, Option(metavar="DOLLARS", help="A new budget in money for the whole run.")
    ] = None,
    economy: Economy = None,
    output: Outputs = None,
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
        graph, trial = await stored_graph(app, run_id), (await app.find(run_id)).trial
        files = outputs.check_all(output or (), graph, trial=bool(trial))
        await app.resume(
            run_id, max_nodes=max_nodes, max_tokens=max_tokens, max_cost=max_cost, economy=economy
        )
        return await _finish(terminal, app, run_id, files)


async def _finish(
    terminal: Terminal, app: "BaseApp", run_id: str, files: list[outputs.Output]
) -> int:
    status = await follow(terminal, app, run_id)
    # The files come first, because a reader of standard output, such as `head`, may go away.
    written = await outputs.write_all(terminal, app, run_id, files)
    if terminal.as_json or not terminal.out.isatty():
        await terminal.json_pieces(status_json(app, run_id))
    elif not (files and written):
        terminal.report(status, views.results(terminal, status))
    return exit_status(status) if written else FAILED

"""`export`."""

from typing import Annotated

from typer import Argument, Option

from fanfold.service.cli import outputs
from fanfold.service.cli.arguments import open_runs
from fanfold.service.cli.options import HERE, Folder, Json, RunId
from fanfold.service.cli.terminal import Terminal
from fanfold.service.results.candidates import stored_graph


async def export(
    terminal: Terminal,
    run_id: RunId,
    file: Annotated[
        str,
        Argument(
            metavar="FILE",
            help=".csv, .tsv, .xlsx, .parquet, .jsonl, .json, .md or .txt; or FOLDER/ for a file "
            "a row.",
        ),
    ],
    task: Annotated[
        str | None, Option(metavar="ID", help="Whose result: by default the one that suits FILE.")
    ] = None,
    folder: Folder = HERE,
    as_json: Json = False,
) -> None:
    """Write a task's result to a file.

    A map gives every input row in its place, with its answer, status and error.

    \b
    fanfold export 4f1c9e0b7a2d63c85e10 table.xlsx
    fanfold export 4f1c9e0b7a2d63c85e10 counts.csv --task counts
    """
    async with open_runs(terminal) as stored:
        graph, trial = await stored_graph(stored, run_id), (await stored.find(run_id)).trial
        output = outputs.check(file, task, graph, "--task {task}", trial=bool(trial))
        written = await outputs.write(terminal, stored, run_id, output)
    terminal.report(written, [])

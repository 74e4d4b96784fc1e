"""`score` and `diff`: whether a run's answers are right, and what another run changed."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from fanfold.service.cli import outputs
from fanfold.service.cli.arguments import open_runs
from fanfold.service.cli.options import HERE, Expected, Fields, Folder, Json, Map, RunId
from fanfold.service.cli.terminal import Terminal
from fanfold.service.pairs import pairs


async def score(
    terminal: Terminal,
    run_id: RunId,
    task: Map = None,
    expect: Expected = None,
    field: Fields = None,
    folder: Folder = HERE,
    as_json: Json = False,
) -> None:
    """Show how often a map's answers are right, and how many rows truly have each label.

    The truth is a column of the input, or else the marks that `fanfold mark` has stored.

    \b
    fanfold score 4f1c9e0b7a2d63c85e10 --expect team=right_team
    fanfold score 4f1c9e0b7a2d63c85e10
    """
    from fanfold.service.cli import scores
    from fanfold.service.results import score as scoring
    from fanfold.service.results.answers import read_answers

    async with open_runs(terminal) as stored:
        answers = await read_answers(stored, await stored.find(run_id), task)
        found = await scoring.score(stored.store, answers, pairs("--expect", expect), field or ())
    terminal.report(found, scores.of_score(terminal, run_id, found, by_marks=not expect))


async def diff(
    terminal: Terminal,
    before: Annotated[str, Argument(metavar="ID", help="The earlier run.")],
    after: Annotated[str, Argument(metavar="ID", help="The later run.")],
    task: Map = None,
    key: Annotated[
        str | None, Option(metavar="COLUMN", help="What pairs the rows, in place of the map's key.")
    ] = None,
    field: Fields = None,
    expect: Expected = None,
    output: Annotated[
        Path | None, Option(metavar="FILE", help="Write the rows that differ as a table.")
    ] = None,
    folder: Folder = HERE,
    as_json: Json = False,
) -> None:
    """Show the rows that changed, came and went between two runs, and what else differed.

    \b
    fanfold diff 4f1c9e0b7a2d63c85e10 9b07d1e3c5a2f4860c7e --output changes.xlsx
    """
    from fanfold.service.cli import scores
    from fanfold.service.results import diff as diffing

    format = output and outputs.check_file(output)
    async with open_runs(terminal) as stored:
        runs = await stored.find(before), await stored.find(after)
        found = await diffing.diff(
            stored, *runs, task, key=key, fields=field or (), expect=pairs("--expect", expect)
        )
    if output and format:
        rows = map(diffing.parts, found["rows"])
        outputs.write_table(terminal, output, format, rows, diffing.PREFIXES, diffing.LEADING)
    terminal.report(found, scores.of_diff(found))

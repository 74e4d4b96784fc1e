"""`mark` and `marks`: a person's verdicts on answers."""

import asyncio
import sys
import threading
from collections import Counter
from concurrent.futures import Future
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from fanfold.errors import Invalid, Problem
from fanfold.service.cli import outputs, views
from fanfold.service.cli.arguments import open_runs
from fanfold.service.cli.options import HERE, Folder, Json, Map, RunId
from fanfold.service.cli.terminal import Styled, Terminal, columns
from fanfold.service.pairs import pairs
from fanfold.service.results.row import fields
from fanfold.values import as_text
from fanfold.wording import counted

HOW = "y if it is right, FIELD=VALUE for the right value, n if it is just wrong, or q to stop"


async def mark(
    terminal: Terminal,
    run_id: RunId,
    verdict: Annotated[
        list[str] | None, Argument(metavar="[VERDICT]...", help="For --row: y, n or FIELD=VALUE.")
    ] = None,
    task: Map = None,
    row: Annotated[int | None, Option(metavar="INDEX", help="Mark only this item.")] = None,
    folder: Folder = HERE,
    as_json: Json = False,
) -> None:
    """Check a map's rows in a random order, and say whether each answer is right.

    Marks are kept by the row's key, so they also score later runs.

    \b
    fanfold mark 4f1c9e0b7a2d63c85e10
    fanfold mark 4f1c9e0b7a2d63c85e10 --row 7 team=billing
    """
    from fanfold.service.cli import scores
    from fanfold.service.results import score as scoring
    from fanfold.service.results.answers import read_answers
    from fanfold.service.results.marks import put_marks

    if (row is None) != (not verdict):
        raise Invalid(Problem("value_invalid", "--row", "goes with a verdict: y, n or FIELD=VALUE"))
    async with open_runs(terminal) as stored:
        answers = await read_answers(stored, await stored.find(run_id), task)

        async def ask(index: int) -> bool:
            """False if the person has had enough."""
            while (line := await _typed(terminal)).casefold() != "q":
                try:
                    await put_marks(stored.store, answers, {index: _verdict(line.split(";"))})
                except Invalid as invalid:
                    terminal.note(Styled("not marked: ", "red"), invalid.problems[0].message)
                    if not sys.stdin.isatty():
                        raise  # The lines that follow are meant for the rows that follow.
                else:
                    return True
            return False

        if row is not None:
            await put_marks(stored.store, answers, {row: _verdict(verdict or [])})
        else:
            terminal.note(f"Type {HOW}. Put ; between several fields.")
            for each in await scoring.to_check(stored.store, answers, len(answers.rows)):
                terminal.note(Styled(f"\n{answers.task.id}[{each['index']}]", "bold"))
                terminal.note(views.quoted(_shown(each["source"], "item")))
                answer = _shown(each["answer"], "answer") or f"failed: {each['error']}"
                terminal.note(Styled("  answer:\n", "dim"), views.quoted(answer))
                if not await ask(each["index"]):
                    break
        found = await scoring.score(stored.store, answers)
    terminal.report(found, scores.of_accuracy(terminal, run_id, found, by_marks=True))


def _shown(value: Any, name: str) -> str:
    return "\n".join(f"{field}: {as_text(each)}" for field, each in fields(value, name).items())


async def _typed(terminal: Terminal) -> str:
    """A thread of the loop's own would keep Ctrl-C waiting for the line."""
    line: Future[str] = Future()
    line.set_running_or_notify_cancel()
    terminal.note(Styled("Right? (y, FIELD=VALUE, n, q)", "cyan"))
    threading.Thread(target=lambda: line.set_result(sys.stdin.readline()), daemon=True).start()
    return (await asyncio.wrap_future(line) or "q").strip()


def _verdict(words: list[str]) -> bool | dict[str, str]:
    match [word.strip().casefold() for word in words]:
        case ["y" | "n" as said]:
            return said == "y"
        case [_, *_] if all("=" in word for word in words):
            return pairs("verdict", words)
    raise Invalid(Problem("value_invalid", "verdict", f"write {HOW}"))


async def marks(
    terminal: Terminal,
    output: Annotated[Path | None, Option(metavar="FILE", help="Write them as a table.")] = None,
    delete: Annotated[bool, Option("--delete", help="Delete them all, after --output.")] = False,
    folder: Folder = HERE,
    as_json: Json = False,
) -> None:
    """List or export the marks. They outlive their runs, and `prune`.

    \b
    fanfold marks --output marks.csv
    """
    from fanfold.service.results import marks as stored_marks

    format = output and outputs.check_file(output)
    async with open_runs(terminal) as stored:
        found = await stored_marks.all_marks(stored.store)
        if output and format:
            rows = map(stored_marks.parts, found)
            outputs.write_table(terminal, output, format, rows, stored_marks.PREFIXES, ["mark_key"])
        if delete:
            await stored_marks.delete_marks(stored.store)
            terminal.note(f"Deleted {counted(len(found), 'mark')}.")
    tasks = Counter((each["owner"], each["task"], each["specialist"]) for each in found)
    lines = columns([[*names, counted(count, "mark")] for names, count in sorted(tasks.items())])
    terminal.report({"marks": found}, lines if found else [["There are no marks."]])

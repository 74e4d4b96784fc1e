"""The files that a command is to write: checked before anything runs, and replaced in one step."""

import os
import shutil
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory, TemporaryFile
from typing import Any, NamedTuple

from fanfold.data.writers import FORMATS
from fanfold.data.writers.table import Parts, SpooledTable
from fanfold.errors import FanfoldError, Invalid, Problem, suggest
from fanfold.inputs import omissions_of
from fanfold.orchestration.records import Graph, written_ids
from fanfold.service.cli.options import given_path, named
from fanfold.service.cli.terminal import Styled, Terminal
from fanfold.service.results.candidates import answering_maps, candidates
from fanfold.service.results.row_files import RowFiles
from fanfold.service.runs import Runs
from fanfold.service.status.run_status import standing
from fanfold.wording import counted, listed


class Output(NamedTuple):
    file: Path
    format: str
    task: str
    row_files: RowFiles | None = None
    """It is set if `file` is a pattern, which names a file for each row."""


def check_file(file: Path) -> str:
    """Its format. Raises Invalid unless it can be written."""
    file, format = file.expanduser(), file.suffix.lower().removeprefix(".")
    if format not in FORMATS:
        raise _refusal(file, f"the name must end in one of .{', .'.join(FORMATS)}")
    folder = file.resolve().parent
    if not folder.is_dir():
        raise _refusal(file, f"there is no folder {folder}; create it first")
    if file.exists() and not (file.is_file() and os.access(file, os.W_OK)):
        raise _refusal(file, "is not a file that can be replaced; choose another name")
    try:
        TemporaryFile(dir=folder).close()
    except OSError as error:
        raise _refusal(file, f"cannot write in {folder}: {error.strerror}") from None
    return format


def check(text: str, task: str | None, graph: Graph, naming: str, *, trial: bool) -> Output:
    """Raises Invalid. `naming` shows how this command names a `{task}` for a `{file}`."""
    file = given_path(text).expanduser()
    if row_files := RowFiles.named_by(text):
        row_files.check(is_trial=trial)
        file, format, likely = Path(str(row_files)), "", answering_maps(graph)
    else:
        likely = candidates(graph, format := check_file(file))
    if trial and file.exists():
        raise _refusal(file, "a trial's sample replaces no file; choose a new name, or delete it")
    names = written_ids(graph)
    known = {name: first for name, (first, *_) in names.items()} | {t.id: t for t in graph}
    if task and task not in known:
        raise _refusal(file, f"the plan has no task {task!r}; {suggest(task, names)}")
    first, *others = [task] if task else likely or [""]
    if others:
        choices = " or ".join(naming.format(task=each, file=file) for each in [first, *others[:19]])
        raise _refusal(file, f"several tasks could be meant; write {choices}")
    if row_files and not (first and known[first].shape == "map"):
        raise _refusal(file, "only a map, or a reduce with group_by, has a file for each row")
    return Output(file, format, first, row_files)


def check_all(
    arguments: Sequence[str], graph: Graph, read: Sequence[Path] = (), *, trial: bool
) -> list[Output]:
    """The values of `--output`. None may replace another, or a file that the run has `read`."""
    outputs: list[Output] = []
    for text in arguments:
        task, _ = named(text)
        path = text.removeprefix(f"{task}=") if task else text
        output = check(path, task, graph, "--output {task}={file}", trial=trial)
        file = output.file.resolve()
        if any(file == other.file.resolve() for other in outputs):
            raise _refusal(output.file, "is named twice; give each task a file of its own")
        folder = output.row_files.folder.resolve() if output.row_files else None
        if any(_is_replaced(each, file, folder) for each in read):
            raise _refusal(output.file, "would replace a file that this run reads; write elsewhere")
        outputs.append(output)
    return outputs


def _is_replaced(read: Path, file: Path, folder: Path | None) -> bool:
    if folder:
        return read.resolve().is_relative_to(folder)
    return file.exists() and read.exists() and read.samefile(file)


def files_of(input: Path, value: Any) -> list[Path]:
    """The files that `value` was read from. A folder or a glob gives `[{path, text}]`."""
    if input.exists() and not input.is_dir():
        return [input]
    folder = next(each for each in (input, *input.parents) if each.is_dir())
    unread = (row.source for row in omissions_of(value).failed)
    return [folder / each["path"] for each in (*value, *unread)]


def _refusal(file: Path, message: str) -> Invalid:
    return Invalid(Problem("output_invalid", str(file), message))


async def write(terminal: Terminal, runs: Runs, run_id: str, output: Output) -> dict[str, Any]:
    """Write the file, and say what it holds and lacks."""
    # It needs Pydantic, which the commands that only read should not wait for.
    from fanfold.service.results import export

    state, run = standing(await runs.progress(run_id)), await runs.find(run_id)
    if output.row_files:
        written, unwritten = await export.write_row_files(runs, run, output.task, output.row_files)
    else:
        with _replacing(output.file) as draft:
            written = await export.write(runs, run, output.task, output.format, draft)
        unwritten = []
    unit = "file" if output.row_files else "row"
    facts = [] if (rows := written["rows"]) is None else [counted(rows, unit)]
    facts += (f"{count:,} {why}" for why, count in written["unanswered"].items())
    terminal.note(
        f"Wrote {output.file} from {output.task}{': ' if facts else ''}{', '.join(facts)}.",
        Styled("" if state == "completed" else f" The run is not complete: {state}.", "yellow"),
    )
    if unwritten:
        terminal.note(Styled(f"Not written, for lack of an answer: {listed(unwritten)}", "yellow"))
    return {"file": str(output.file), **written, "run": state}


def write_table(
    terminal: Terminal,
    file: Path,
    format: str,
    rows: Iterable[Parts],
    prefixes: Sequence[str],
    leading: Sequence[str],
) -> None:
    """Even without rows, it has the `leading` columns."""
    with TemporaryFile() as spool, _replacing(file.expanduser()) as draft:
        (table := SpooledTable(spool, prefixes)).add(rows)
        table.expect(0, *leading)
        FORMATS[format].write_table(table, draft)
    terminal.note(f"Wrote {file}: {counted(table.count, 'row')}.")


async def write_all(terminal: Terminal, runs: Runs, run_id: str, outputs: Iterable[Output]) -> bool:
    """Whether every one was written. One that cannot be keeps no other from it."""
    whole = True
    for output in outputs:
        try:
            await write(terminal, runs, run_id, output)
        except (FanfoldError, OSError) as error:
            whole, left = False, ", and is as it was" if output.file.exists() else ""
            terminal.note(Styled("error: ", "red"), f"{output.file} was not written{left}: {error}")
            again = terminal.command("export", run_id, str(output.file), "--task", output.task)
            terminal.note("Write it later: ", again)
    return whole


@contextmanager
def _replacing(file: Path) -> Iterator[Path]:
    """A reader sees the old file or the whole new one. A link stays, and so do permissions."""
    file = file.resolve()
    with TemporaryDirectory(dir=file.parent, prefix=".fanfold-") as folder:
        yield (draft := Path(folder, "draft"))
        with draft.open("rb+") as written:
            os.fsync(written.fileno())
        with suppress(FileNotFoundError):
            shutil.copymode(file, draft)
        draft.replace(file)

"""Writes one task's result to a file, in memory that does not grow with a map's length."""

import asyncio
from collections.abc import Iterator, Sequence
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO, Any

from typing_extensions import TypedDict

from fanfold.data.writers import FORMATS
from fanfold.data.writers.table import SpooledTable
from fanfold.data.writers.text import cell_text, write_json_value
from fanfold.envelopes import answer_of
from fanfold.errors import NotFound
from fanfold.orchestration.activities.empty_results import read_columns
from fanfold.orchestration.node_id import NodeId
from fanfold.orchestration.progress import TaskProgress
from fanfold.orchestration.records import Run
from fanfold.service.results import rows
from fanfold.service.results.row import PREFIXES, fields, parts
from fanfold.service.results.row_files import RowFiles
from fanfold.service.results.table import open_table
from fanfold.service.results.view import WHOLE_TABLE, View
from fanfold.service.runs import Runs


class Written(TypedDict):
    task: str
    rows: int | None
    """None if the file is not a table."""
    unanswered: dict[str, int]
    """How many of the task's nodes are `failed`, `skipped` and `pending`, if any are."""


async def write(
    runs: Runs, run: Run, name: str, format: str, path: Path, view: View = WHOLE_TABLE
) -> Written:
    """`name` is a task, or any other name that has a table.

    Raises NotFound if the task has no result. A map has one as soon as its items are known.
    """
    is_task = name != "input" and name == NodeId.parse(name).task
    task = await runs.latest(run, name) if is_task else None
    name, indexes = task.vertex.id if task else name, None
    if view != WHOLE_TABLE:
        indexes = await (await open_table(runs, run, name)).indexes(view)
    with TemporaryFile() as spool:
        if task and task.width is not None:
            count = await _write_map(runs, run, task, indexes, format, path, spool)
        else:
            answer = await (_answer(runs, run, task) if task else _array(runs, run, name))
            columns = await read_columns(runs.store, run.id, name) if answer == [] else []
            count = await asyncio.to_thread(
                _write_answer, answer, columns, indexes, format, path, spool
            )
    return _written(task, count) if task else {"task": name, "rows": count, "unanswered": {}}


async def write_row_files(
    runs: Runs, run: Run, name: str, files: RowFiles
) -> tuple[Written, list[str]]:
    """Its `rows` counts the files. Also returns the names of those that lack an answer."""
    if (task := await runs.latest(run, name)).width is None:
        raise NotFound(f"{name!r} has no rows: its state is {task.state}")
    filled = await files.write(rows.rows(runs, run, task))
    return _written(task, filled.files), filled.unwritten


def _written(task: TaskProgress, count: int | None) -> Written:
    name, counts = task.vertex.id, task.counts
    rest = {"failed": counts.failed, "skipped": counts.skipped}
    rest["pending"] = counts.total - counts.ended
    return {"task": name, "rows": count, "unanswered": {key: n for key, n in rest.items() if n}}


async def _write_map(
    runs: Runs,
    run: Run,
    task: TaskProgress,
    indexes: Sequence[int] | None,
    format: str,
    path: Path,
    spool: IO[bytes],
) -> int | None:
    table, prose = SpooledTable(spool, PREFIXES), task.vertex.grouped
    async for page in rows.rows(runs, run, task):
        table.add(map(parts, page))
        prose = prose and all(isinstance(row.result, str | None) for row in page)
    table.expect(1, "answer")
    table.expect(2, "status", "error")
    table.select(indexes)
    if prose and (write_document := FORMATS[format].write_document):
        await asyncio.to_thread(write_document, _sections(table), path)
        return None
    await asyncio.to_thread(FORMATS[format].write_table, table, path)
    return table.count


def _sections(groups: SpooledTable) -> Iterator[tuple[str, str]]:
    for group, answer, status, error, *_ in groups:  # Votes and a review add columns.
        absent = f"({status}: {error})" if error else f"({status})"
        yield cell_text(group) or "(none)", answer if status == "completed" else absent


async def _answer(runs: Runs, run: Run, task: TaskProgress) -> Any:
    name = task.vertex.id
    if task.state == "skipped":
        return []  # An empty file, or an earlier run's would pass for this one's.
    if task.state != "completed":
        raise NotFound(f"{name!r} has no result: its state is {task.state}")
    return answer_of(task.vertex.type, await rows.result_of(runs, run, task))


async def _array(runs: Runs, run: Run, name: str) -> list[Any]:
    table = await open_table(runs, run, name)
    return [row["source"] async for part in table.scan() for row in part]


def _write_answer(
    answer: Any,
    columns: list[str],
    indexes: Sequence[int] | None,
    format: str,
    path: Path,
    spool: IO[bytes],
) -> int | None:
    """`columns` are those of an answer that has no rows."""
    if format == "json":
        write_json_value(answer if indexes is None else [answer[i] for i in indexes], path)
        return None
    if isinstance(answer, str) and (write_document := FORMATS[format].write_document):
        write_document([(None, answer)], path)
        return None
    values, name = (answer, "value") if isinstance(answer, list) else ([answer], "answer")
    table = SpooledTable(spool, ("",))
    table.add([fields(value, name)] for value in values)
    table.expect(0, *columns or [name])
    table.select(indexes)
    FORMATS[format].write_table(table, path)
    return table.count

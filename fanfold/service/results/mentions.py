"""Finds the rows that the words of a text name."""

from collections import defaultdict
from collections.abc import Collection
from contextlib import suppress

from typing_extensions import TypedDict

from fanfold.errors import NotFound
from fanfold.orchestration.node_id import NodeId
from fanfold.orchestration.progress import read_progress
from fanfold.orchestration.records import Run
from fanfold.service.results.candidates import answering_maps
from fanfold.service.results.row import fields
from fanfold.service.results.table import Table, open_table
from fanfold.service.results.view import PARTS, Condition
from fanfold.service.runs import Runs

ID_CHARACTERS = 200


class Mention(TypedDict):
    table: str
    where: list[Condition]
    """Exactly one of the table's rows meets it."""


async def mentions(runs: Runs, run: Run, words: Collection[str]) -> dict[str, Mention]:
    """A word names a row as `review[7]` does, or by being its id.

    Ids are looked for in the map that has the run's answers, and then in the input.
    """
    tasks = await read_progress(runs.store, run)
    widths = {task.vertex.id: task.width or 0 for task in tasks}
    found: dict[str, Mention] = {}
    for word in words:
        node = NodeId.parse(word)
        if node.level is None and node.index in range(widths.get(node.task, 0)):
            found[word] = {"table": node.task, "where": [Condition("index", "is", node.index)]}
    maps = answering_maps(tuple(task.vertex for task in tasks))
    for name in (*(maps if len(maps) == 1 else ()), "input"):
        if left := set(words) - found.keys():
            with suppress(NotFound):
                for word, column in (await _ids(await open_table(runs, run, name), left)).items():
                    found[word] = {"table": name, "where": [Condition(column, "is", word)]}
    return found


async def _ids(table: Table, words: set[str]) -> dict[str, str]:
    """The column of each word that is the id of one row.

    A column holds ids if it has one word in every row, and no word twice.
    """
    columns: dict[str, dict[str, int]] | None = None
    async for part in table.scan():
        for row in part:
            cells = fields(row["source"], PARTS["source"])
            columns = {name: {} for name in cells} if columns is None else columns
            for name, seen in list(columns.items()):
                if _is_word(cell := cells.get(name)) and cell not in seen:
                    seen[str(cell)] = row["index"]
                else:
                    del columns[name]
        if not columns:
            return {}
    rows: dict[str, dict[int, str]] = defaultdict(dict)
    for name, seen in (columns or {}).items():
        for word in words & seen.keys():
            rows[word].setdefault(seen[word], f"source.{name}")
    return {word: next(iter(own.values())) for word, own in rows.items() if len(own) == 1}


def _is_word(cell: object) -> bool:
    return isinstance(cell, str) and len(cell) <= ID_CHARACTERS and cell.split() == [cell]

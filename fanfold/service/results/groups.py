"""Which rows of an earlier table each row of a grouped result stands for.

The plan says how the rows were grouped. That is then checked against the rows themselves, since
SQL finds a column in any letter case, and a table does not.
"""

import asyncio
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Self

from fanfold.data.queries import query
from fanfold.data.queries.messages import Comparison, Field
from fanfold.envelopes import ENVELOPED
from fanfold.errors import NotFound
from fanfold.orchestration.records import Run
from fanfold.policy.labels import identity
from fanfold.policy.plan import AgentTask, QueryTask, Task
from fanfold.policy.references import mapped
from fanfold.policy.templates import whole
from fanfold.service.results.table import Table, open_table
from fanfold.service.results.view import PARTS, Condition, ListedRow, Outcome, View, reader
from fanfold.service.runs import Runs

Key = tuple[bytes, ...]


@dataclass(frozen=True)
class Groups:
    table: str
    status: Outcome | None
    where: list[Condition]
    """What the rows of every group meet."""
    keys: dict[str, str]
    """For each column of the result that names the group, the table's column with that value."""
    counts: dict[str, list[Condition]]
    """For each column of the result that counts rows, what else those rows meet."""


class _Unknown(Exception):
    """No filter of a table is known to give the rows."""


@dataclass(frozen=True)
class _Source:
    """The table that a task reads."""

    name: str
    map_type: str | None
    """The type of its task, if it is a map."""

    @classmethod
    def of(cls, value: Any, tasks: Mapping[str, Task]) -> Self:
        if name := mapped(value, tasks):
            return cls(name, tasks[name].type)
        if not (reference := whole(value)) or reference.path:
            raise _Unknown
        return cls(reference.root, None)

    @property
    def is_map(self) -> bool:
        return self.map_type is not None

    def column(self, field: Field) -> str:
        match self.map_type, field:
            case None, _:
                part, path = "source", field
            case _, ("source", *_):
                part, path = "source", field[1:]
            case kind, ("result", "data" | "text", *_) if kind in ENVELOPED:
                part, path = "answer", field[2:]
            case kind, ("result", *_) if kind not in ENVELOPED:
                part, path = "answer", field[1:]
            case _:
                raise _Unknown
        return f"{part}.{'.'.join(path) or PARTS[part]}"

    def conditions(self, comparisons: list[Comparison]) -> list[Condition]:
        return [each for comparison in comparisons for each in self._conditions(comparison)]

    def _conditions(self, comparison: Comparison) -> Iterator[Condition]:
        field, operator, value = comparison
        column = self.column(field)
        if operator == "=":
            yield Condition(column, "is", value)
        elif operator != "<>":
            yield Condition(column, "at least" if ">" in operator else "at most", value)
        elif value is not None:
            yield Condition(column, "is not", None)  # In SQL, a blank differs from nothing.
        if "=" not in operator:
            yield Condition(column, "is not", value)


async def groups(runs: Runs, run: Run, name: str) -> Groups | None:
    """Those of a query or a grouped reduce. None unless a filter gives exactly their rows."""
    progress, tasks = await runs.task(run, name), await runs.tasks_of(run.id)
    task, is_reduce = tasks.get(name), progress.vertex.has_trees
    if progress.state != "completed" or not (isinstance(task, QueryTask) or is_reduce):
        return None
    parts = (await open_table(runs, run, name)).scan(View(status=_status(is_reduce)))
    if not (result := [row async for part in parts for row in part]):
        return None
    try:
        if isinstance(task, QueryTask):
            found = await _of_query(task, tasks, list(result[0]["source"]))
        else:
            assert isinstance(task, AgentTask)
            found = _of_reduce(task, tasks)
        table = await open_table(runs, run, found.table)
    except (_Unknown, NotFound):
        return None
    # SQL converts values to compare them, and a trial may read only some of an array's rows. Only
    # a count of each whole group shows that neither made a difference.
    if (found.where or (run.trial and not found.status)) and [] not in found.counts.values():
        return None
    return found if await _agree(found, result, table) else None


def _status(is_map: bool) -> Outcome | None:
    """Only a map's completed items are passed on."""
    return "completed" if is_map else None


async def _of_query(task: QueryTask, tasks: Mapping[str, Task], columns: list[str]) -> Groups:
    if not (grouping := await asyncio.to_thread(query.grouping, task.sql)):
        raise _Unknown
    tables = {name.lower(): value for name, value in task.from_.items()}
    source = _Source.of(tables.get(grouping.table.lower()), tasks)
    return Groups(
        source.name,
        _status(source.is_map),
        source.conditions(grouping.where),
        {f"source.{columns[at]}": source.column(field) for at, field in grouping.keys.items()},
        {f"source.{columns[at]}": source.conditions(own) for at, own in grouping.counts.items()},
    )


def _of_reduce(task: AgentTask, tasks: Mapping[str, Task]) -> Groups:
    source, key = _Source.of(task.reduce, tasks), whole(task.group_by)
    if not key or key.root != "item":
        raise _Unknown
    keys = {"source.group": source.column(key.path)}
    return Groups(source.name, _status(source.is_map), [], keys, {})


async def _agree(groups: Groups, result: list[ListedRow], table: Table) -> bool:
    """Whether the table has each key's column, and for each group the rows that were counted."""
    unseen = set(groups.keys.values())
    key_in_table, sizes = _key_reader(groups.keys.values()), Counter[Key]()
    counts = {column: Counter[Key]() for column in groups.counts}
    async for part in table.scan(View(status=groups.status)):
        unseen = {each for each in unseen if not Condition(each, "is not", None).keep(part)}
        part = View(where=groups.where).keep(part)
        sizes.update(map(key_in_table, part))
        for column, own in groups.counts.items():
            counts[column].update(map(key_in_table, View(where=own).keep(part)))

    def is_right(row: ListedRow) -> bool:
        # A table ignores the order of a list, and SQL fills an object's missing fields in.
        if any(isinstance(reader(column)(row), dict | list) for column in groups.keys):
            return False
        key = key_in_result(row)
        return sizes[key] > 0 and all(reader(name)(row) == n[key] for name, n in counts.items())

    key_in_result = _key_reader(groups.keys)
    return not unseen and all(map(is_right, result))


def _key_reader(columns: Iterable[str]) -> Callable[[ListedRow], Key]:
    readers = [*map(reader, columns)]
    return lambda row: tuple(identity(read(row)) for read in readers)

"""Which of a table's rows are wanted, and in what order."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from operator import ge, itemgetter, le
from typing import Any, Literal, NamedTuple, NotRequired

from typing_extensions import TypedDict

from fanfold.codes import label_of
from fanfold.errors import Invalid, Problem
from fanfold.orchestration.records import State
from fanfold.policy.labels import identity, label_at
from fanfold.service.results.row import fields
from fanfold.values import as_text

SORTED_CHARACTERS = 256
"""A sort holds this much of each text, so its memory does not grow with the texts' length."""
PARTS = {"source": "item", "answer": "answer"}
"""A part of a row that is not an object is one column, with the name given here."""

Outcome = Literal["completed", "failed", "skipped", "pending"]
Operator = Literal["is", "is not", "contains", "at least", "at most"]

_NUMERAL = re.compile(r"\s*[-+]?(?=\.?\d)\d*(\.\d*)?\s*", re.ASCII)


class ListedRow(TypedDict):
    """A `Row` as JSON. An array's row has only the first two."""

    index: int
    source: Any
    """The array's item, or what the map's item began as."""
    answer: NotRequired[Any]
    status: NotRequired[State]
    error: NotRequired[str | None]
    message: NotRequired[str]
    """What went wrong: in a word, or in full in a search and where only failures are asked for."""
    kind: NotRequired[str]
    """Its cause's, where one was asked for."""


def reader(column: str) -> Callable[[ListedRow], Any]:
    """What reads a column's cell. Further dots lead to nested fields, and a missing one is None."""
    part, dot, name = column.partition(".")
    if column in ("index", "status", "error"):
        return lambda row: row.get(column)
    if not (dot and part in PARTS):
        message = f"{column[:100]!r} is not source.NAME, answer.NAME, index, status or error"
        raise Invalid(Problem("value_invalid", "column", message))
    return lambda row: label_at(fields(row.get(part), PARTS[part]), name)


class Condition(NamedTuple):
    column: str
    operator: Operator
    value: Any

    def keep(self, rows: list[ListedRow]) -> list[ListedRow]:
        read, holds = reader(self.column), self._test()
        return [row for row in rows if holds(read(row))]

    def _test(self) -> Callable[[Any], bool]:
        if self.operator in ("is", "is not"):
            wanted, same = identity(self.value), self.operator == "is"
            return lambda cell: (identity(cell) == wanted) == same
        if self.operator == "contains":
            part = as_text(self.value).casefold()
            return lambda cell: part in _searched(cell)
        bound, within = _sort_key(self.value), ge if self.operator == "at least" else le

        def is_within(cell: Any) -> bool:
            key = _sort_key(cell)
            if key is None or bound is None or isinstance(key, str) != isinstance(bound, str):
                return False
            return bool(within(key, bound))

        return is_within


@dataclass(frozen=True)
class View:
    search: str = ""
    """Each of its words must be in the row's values or in why it failed, in any letter case."""
    status: Outcome | None = None
    error: str | None = None
    where: Sequence[Condition] = ()
    sort: str = ""
    """A column, with `-` before it for the largest first."""
    kind: str = ""
    """That of one of the run's causes of failure."""

    def keep(self, rows: list[ListedRow]) -> list[ListedRow]:
        if self.status:
            rows = [row for row in rows if row.get("status") == self.status]
        if self.error:
            rows = [row for row in rows if row.get("error") == self.error]
        if self.kind:
            rows = [row for row in rows if row.get("kind") == self.kind]
        for condition in self.where:
            rows = condition.keep(rows)
        if words := self.search.casefold().split():
            texts = (_searched([r["source"], r.get("answer"), _cause(r)]) for r in rows)
            pairs = zip(rows, texts, strict=True)
            rows = [row for row, text in pairs if all(map(text.__contains__, words))]
        return rows


WHOLE_TABLE = View()


class Order:
    """Sorts rows without holding them: numbers, then texts, and blanks last in either direction."""

    def __init__(self, sort: str) -> None:
        self._read = reader(sort.removeprefix("-") or "index")
        self._descending = sort.startswith("-")
        self._numbers: list[tuple[Any, int]] = []
        self._texts: list[tuple[Any, int]] = []
        self._blanks: list[int] = []

    def add(self, rows: list[ListedRow]) -> None:
        for row in rows:
            if (key := _sort_key(self._read(row))) is None:
                self._blanks.append(row["index"])
            else:
                (self._texts if isinstance(key, str) else self._numbers).append((key, row["index"]))

    def indexes(self) -> list[int]:
        """Equal rows keep their order."""
        kinds = [self._numbers, self._texts]
        for kind in kinds:
            kind.sort(key=itemgetter(0), reverse=self._descending)
        ordered = reversed(kinds) if self._descending else kinds
        return [index for kind in ordered for _, index in kind] + self._blanks


def _sort_key(cell: Any) -> float | str | None:
    """A CSV file's numbers are text, so a numeral ranks as its number."""
    if cell is None or (isinstance(cell, int | float) and not isinstance(cell, bool)):
        return cell
    text = as_text(cell)[:SORTED_CHARACTERS]
    if numeral := _NUMERAL.fullmatch(text):
        return float(text) if numeral[1] else int(text)
    return text.casefold() or None


def _cause(row: ListedRow) -> list[str] | None:
    return [code, label_of(code), row["message"]] if (code := row.get("error")) else None


def _searched(value: Any) -> str:
    return "\n".join(_texts([value])).casefold()


def _texts(values: Iterable[Any]) -> Iterator[str]:
    """Keys are left out, because every row has the same ones."""
    for value in values:
        if isinstance(value, dict):
            yield from _texts(value.values())
        elif isinstance(value, list):
            yield from _texts(value)
        elif value is not None:
            yield str(value)

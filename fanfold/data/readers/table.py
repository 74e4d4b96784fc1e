"""A spreadsheet's rows as objects: finding the header, and naming the columns."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from string import ascii_uppercase
from typing import Any, NamedTuple

from fanfold import limits
from fanfold.data.readers.reading import Reading, collect
from fanfold.wording import listed

HEAD_ROWS = 30
"""The header is looked for in this many rows that are not blank."""

_KINDS = re.compile(
    r"(?P<date>\d{4}-\d\d-\d\d([ T]\d.*)?|\d\d?[./]\d\d?[./]\d{2,4})"
    r"|(?P<number>[-+]?\d[\d.,]*)"
    r"|(?P<link>[a-z]+://\S+)"
    r"|(?P<address>[^\s@]+@[^\s@]+)"
    r"|(?P<id>[A-Z]+-\d+|[\da-f]{8}(-[\da-f]{4}){3}-[\da-f]{12})"
)
_TOTAL = re.compile(r"((grand )?totals?|sum):?", re.I)
_PERIOD = re.compile(r"(19|20)\d\d(0[1-9]|1[0-2])?")


class NumberedRow(NamedTuple):
    number: int
    """A spreadsheet's row number: blank rows count, and a cell of many lines is in one row."""
    cells: list[Any]

    def texts(self) -> list[str]:
        return [str(cell).strip() for cell in self.cells]

    def filled(self) -> list[str]:
        return [text for text in self.texts() if text]


class BadRow(Exception):
    def __init__(self, number: int, message: str) -> None:
        super().__init__(f"row {number}: {message}")
        self.number = number


def is_blank(cells: list[Any]) -> bool:
    return not any(cell != "" and str(cell).strip() for cell in cells)


def column_letters(index: int) -> str:
    return (column_letters(index // 26 - 1) if index >= 26 else "") + ascii_uppercase[index % 26]


def read_table(cells: Iterable[list[Any]], *, may_have_title: bool = True) -> Reading:
    """`cells` has every row, from the first. A blank cell is the empty text."""
    rows = (NumberedRow(number, row) for number, row in enumerate(cells, 1) if not is_blank(row))
    head = list(islice(rows, HEAD_ROWS))
    if not head:
        return Reading([])
    for number, row in head:
        if len(row) > limits.TABLE_COLUMNS:
            raise BadRow(number, f"too many columns; the limit is {limits.TABLE_COLUMNS:,}")
    start = _title_rows(head) if may_have_title else 0
    header, *below = head[start:]
    if _holds_values(header, below):
        message = f"this holds values ({listed(header.filled(), 3)}) where the header should be"
        way_out = "start the table with a row of column names, with a word for one of these columns"
        raise BadRow(header.number, f"{message}; {way_out}")
    names, notes = _names(header, below)
    if title := [text for row in head[:start] for text in row.filled()]:
        notes.insert(0, f"left out the title above row {header.number}: {listed(title)}")
    objects = collect(_objects(header, names, chain(below, rows)))
    if objects and any(_TOTAL.fullmatch(str(cell)) for cell in islice(objects[-1].values(), 2)):
        notes.append("the last row looks like a total, and is read as a row like the others")
    return Reading(objects, notes)


def _title_rows(head: list[NumberedRow]) -> int:
    """A title is the rows above the header, each with at most half as many cells filled."""
    counts = [len(row.filled()) for row in head]
    start = next(i for i, count in enumerate(counts) if 2 * count > max(counts))
    # One stray cell beside a narrow table does not make a title of the rows above it.
    wider = [count > max(counts[:start], default=0) for count in counts[start + 1 :]]
    if 2 * sum(wider) <= len(wider):
        return 0
    # pandas leaves its index columns unnamed, so its header may be blank but for the end.
    first = head[0].texts()
    has_index = len(first) >= max(counts) and first[-1] and not first[0]
    return 0 if has_index or _holds_values(head[start], head[start + 1 :]) else start


def _kind(text: str) -> str | None:
    return found.lastgroup if (found := _KINDS.fullmatch(text[:200])) else None


def starts_with_names(cells: Iterable[list[str]]) -> bool:
    """Whether the first row is plainly a header, because it has words above numbers or dates."""
    rows = [NumberedRow(number, row) for number, row in enumerate(cells, 1)]
    return len(rows) > 2 and set(_likeness(rows[0], rows[1:])) == {False}


def _holds_values(header: NumberedRow, below: list[NumberedRow]) -> bool:
    """Whether the row is like those below it: a date above dates, and nowhere a name above them."""
    # Without names, pandas numbers its columns.
    if header.filled() == [str(i) for i in range(len(header.filled()))]:
        return False
    return set(_likeness(header, below)) == {True}


def _likeness(header: NumberedRow, below: list[NumberedRow]) -> Iterator[bool]:
    """For each column whose values are of one kind, whether its name is of that kind too."""
    names, rows = header.texts(), [row.texts() for row in below]
    for i, name in enumerate(names):
        values = [row[i] for row in rows if i < len(row) and row[i]]
        kinds = {_kind(value) for value in values or [name]}
        if name and len(kinds) == 1 and None not in kinds:
            is_period = _PERIOD.fullmatch(name) and not any(map(_PERIOD.fullmatch, values))
            yield _kind(name) in kinds and not is_period


def _names(header: NumberedRow, below: list[NumberedRow]) -> tuple[list[str], list[str]]:
    """A name for each column that has values, each different; and notes on those we made."""
    texts = header.texts()
    first_named = next(i for i, name in enumerate(texts) if name)
    used = {i for row in below for i, text in enumerate(row.texts()[:first_named]) if text}
    names, notes, taken, copies = [], [], set(texts), Counter[str]()
    for i, written in enumerate(texts):
        name = stem = "index" if i in used else written
        copies[written] += 1
        if name and (i in used or copies[written] > 1):
            while name in taken:
                name = f"{stem}_{max(copies[stem], 2)}"
                copies[stem] += name in taken
            taken.add(name)
            notes.append(f"{column_letters(i)} is {name}")
        names.append(name)
    return names, [f"named the unnamed or repeated columns: {listed(notes)}"] if notes else []


def _objects(
    header: NumberedRow, names: list[str], rows: Iterable[NumberedRow]
) -> Iterator[dict[str, Any]]:
    unnamed = [i for i, name in enumerate(names) if not name]
    for number, cells in rows:
        if len(cells) != len(names):
            raise BadRow(
                number,
                f"{len(cells)} values, but the header in row {header.number} has {len(names)}; "
                "a value that holds the separator needs quotes",
            )
        value = dict(zip(names, cells, strict=True))
        for i in unnamed:
            if str(cells[i]).strip():
                message = f"column {column_letters(i)} has a value, but no name in the header"
                raise BadRow(number, f"{message} (row {header.number}); name it, or clear it")
        value.pop("", None)
        yield value

"""The signs that a table could be read in two ways. Each refuses it, and names the option to add.

Nothing here changes a row, and nothing here is asked about what the user has declared.
"""

import re
from collections.abc import Iterable, Iterator
from itertools import pairwise

from fanfold.data.readers.rows import BadRow, Row, column_kinds, is_blank, kind

_PERIOD = re.compile(r"(19|20)\d\d(0[1-9]|1[0-2])?")
_TOTAL = re.compile(r"((grand )?totals?|sum):?", re.I)
_REMARK = re.compile(r"[*#†(\[©]|[^:]{1,30}:(\s|$)|.* .* .*\.$")


def check_header(header: Row, below: list[Row]) -> None:
    first = header.number
    if _holds_values(header, below):
        raise BadRow(
            first,
            f"this holds values ({header.shown()}) where the header should be; add --no-header if "
            f"the table has no row of column names, or --header-row {first} if these are its names",
        )
    if below and _continues(header, below[0], below[1:]):
        second = below[0].number
        raise BadRow(
            second,
            f"this ({below[0].shown()}) may be more of the header ({header.shown()}); add "
            f"--header-row {first},{second} if both rows name the columns, or --header-row "
            f"{first} or --header-row {second} if only that one does",
        )
    names = header.filled()
    for left, right in pairwise(names):
        is_apart = right > left + 1 and not any(left + 1 in row.filled() for row in below)
        if is_apart and names[right] == names[min(names)]:
            raise BadRow(
                first,
                f"the names ({header.shown()}) start again after a blank column, as if of a second "
                f"table; move that to a file of its own, or add --header-row {first} to read both",
            )


def _holds_values(header: Row, below: list[Row]) -> bool:
    """Whether the row is like those below it: a date above dates, and nowhere a name above them."""
    names = header.filled()
    # Without names, pandas numbers its columns.
    if list(names.values()) == [str(i) for i in range(len(names))]:
        return False
    kinds = column_kinds(below or [header])
    alike = [
        kind(name) == kinds[i] and not _is_period(name, i, below)
        for i, name in names.items()
        if i in kinds
    ]
    return bool(alike) and all(alike)


def _is_period(name: str, column: int, below: list[Row]) -> bool:
    """A year above other numbers is a name."""
    values = (row.filled().get(column, "") for row in below)
    return bool(_PERIOD.fullmatch(name)) and not any(map(_PERIOD.fullmatch, values))


def _continues(header: Row, second: Row, below: list[Row]) -> bool:
    names = header.filled()
    # A cell that is merged downwards repeats the name above it.
    cells = {i: text for i, text in second.filled().items() if text != names.get(i)}
    if not cells or any(kind(text) and not _is_period(text, i, below) for i, text in cells.items()):
        return False
    first, kinds = min(names), column_kinds(below)
    if len(below) > 1 and second.has_names(kinds):
        return True
    unnamed = [i for i in cells if i > first and i not in names]
    if unnamed and (len(unnamed) >= len(names) or second.has_names(kinds)):
        return True
    lacks_key = first not in cells and bool(below) and all(first in row.filled() for row in below)
    return lacks_key and (bool(unnamed) or first in kinds or first in second.filled())


def one_table(rows: Iterable[Row], names: dict[int, str], head: list[Row]) -> Iterator[Row]:
    """The rows, refusing footnotes, totals and a second table. `head` is the first few."""
    gaps = (i for i, (a, b) in enumerate(pairwise(head), 1) if b.number > a.number + 1)
    block = head[: next(gaps, None)]
    kinds, width = column_kinds(block), max(names, default=0) + 1
    start, is_wide = min(names, default=0), len(names) > 1
    previous: Row | None = None
    lone: list[Row] = []
    was_apart = False
    for row in rows:
        number, cells = row
        is_apart = previous is not None and number > previous.number + 1
        # Most rows of a large table are plain at a glance.
        if not (is_apart or was_apart or lone) and len(cells) > start + 1:
            second = str(cells[start + 1]).strip()
            if second and second != names.get(start + 1):
                yield (previous := row)
                continue
        is_lone = is_wide and is_blank(cells[start + 1 :])
        if repeats(row, names, start):
            raise _second_table(lone[0] if lone else row, f"row {row.number} repeats the header")
        if is_apart and is_wide and not row.has_values(kinds):
            is_odd = bool(kinds) or is_lone or not is_blank(row.cells[width:])
            # Where a blank row follows every row, it sets nothing apart.
            if (is_odd and not was_apart) or row.has_names(kinds):
                raise _second_table(row, "a blank row sets it apart")
        if previous and was_apart and is_wide and not kinds and _heads(previous, row, block):
            raise _second_table(previous, "a blank row sets it apart")
        if lone and not is_lone and row.has_names(kinds):
            raise _second_table(lone[0], f"row {row.number} looks like a header")
        if not is_lone:
            lone.clear()
        elif len(lone) < len(head):
            lone.append(row)
        previous, was_apart = row, is_apart
        yield row
    full = [row.filled() for row in head if row not in lone]
    values = [cells[start] for cells in full if start in cells]
    for row in lone if values else ():
        if _is_remark(row.filled().get(start, ""), values):
            raise _second_table(row, "it is alone in its row and unlike its column")
    if previous and _is_total(previous):
        raise BadRow(
            previous.number,
            f"this ({previous.shown()}) may add up the rows above it; add --last-row "
            f"{previous.number - 1} to leave it out, or --last-row {previous.number} to keep it",
        )


def repeats(row: Row, names: dict[int, str], start: int) -> bool:
    """`start` is the first column with a name, by which most rows are told apart at once."""
    cells = row.cells
    if len(names) < 2 or len(cells) <= start or cells[start] != names[start]:
        return False
    return row.filled() == names


def _heads(row: Row, following: Row, above: list[Row]) -> bool:
    """Whether words stand above a column's first numbers."""
    kinds = column_kinds([following])
    return row.has_names(kinds) and not any(each.has_values(kinds) for each in above)


def _is_total(row: Row) -> bool:
    texts = list(row.filled().values())
    return any(map(_TOTAL.fullmatch, texts[:2])) and any(map(kind, texts))


def _is_remark(text: str, values: list[str]) -> bool:
    return not kind(text) and (
        all(map(kind, values))
        or len(text) > 2 * max(map(len, values)) + 10
        or bool(_REMARK.match(text) and not any(map(_REMARK.match, values)))
    )


def _second_table(row: Row, sign: str) -> BadRow:
    return BadRow(
        row.number,
        f"this ({row.shown()}) may start footnotes or a second table, since {sign}; add --last-row "
        f"{row.number - 1} to end the table above it, or a later --last-row to read on to there",
    )

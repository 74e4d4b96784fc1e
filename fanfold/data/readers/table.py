"""A spreadsheet's rows as objects: finding the header, and naming the columns."""

from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from typing import Any

from fanfold import limits
from fanfold.data.readers import doubts
from fanfold.data.readers.reading import Layout, Reading, Unreadable, collect
from fanfold.data.readers.rows import BadRow, Row, column_kinds, column_letters, is_blank
from fanfold.wording import listed

HEAD_ROWS = 30
"""The header is looked for in this many rows that are not blank."""


def read_table(cells: Iterable[list[Any]], layout: Layout) -> Reading:
    """`cells` has every row up to the layout's last. A blank cell is the empty text."""
    rows = (Row(number, row) for number, row in enumerate(cells, 1) if not is_blank(row))
    title, header, head = _top(rows, layout)
    for number, row in (*header, *head):
        if len(row) > limits.TABLE_COLUMNS:
            raise BadRow(number, f"too many columns; the limit is {limits.TABLE_COLUMNS:,}")
    notes = []
    if title and (below := header or head):
        notes.append(f"left out the title above row {below[0].number}: {listed(title)}")
    written = header[-1].filled() if header else {}
    body: Iterable[Row] = chain(head, rows)
    if layout.last_row:
        body = _without_repeats(body, written, notes)
    else:
        names = written or {i: "" for row in head for i in row.filled()}
        body = doubts.one_table(body, names, head)
    columns = _Columns(header, head)
    objects = collect(columns.objects(body))
    if columns.grew:
        blank = dict.fromkeys((columns.names[i] for i in sorted(columns.names)), "")
        objects = collect(blank | each for each in objects)
    if columns.made:
        notes.append(f"named the unnamed or repeated columns: {listed(columns.made)}")
    return Reading(objects, notes, is_table=True)


def _top(rows: Iterator[Row], layout: Layout) -> tuple[list[str], list[Row], list[Row]]:
    """The texts above the header, the header's rows, and the first rows below it."""
    if not layout.header_row:
        head = list(islice(rows, HEAD_ROWS))
        start = _title_rows(head, layout.no_header) if head else 0
        end = start + (not layout.no_header)
        if head[start:end]:
            doubts.check_header(head[start], head[end:])
        title = [text for row in head[:start] for text in row.filled().values()]
        return title, head[start:end], head[end:]
    (first, last), title, header, head = layout.header_row, [], [], []
    if last - first >= HEAD_ROWS:
        raise Unreadable(f"a header has at most {HEAD_ROWS} rows", "input_invalid")
    for row in rows:
        if row.number > last:
            head = [row, *islice(rows, HEAD_ROWS)]
            break
        if row.number < first:
            title += row.filled().values()
        else:
            header.append(row)
    if not header:
        message = f"--header-row names row {first}, which is blank or past the end"
        raise Unreadable(message, "input_invalid")
    return title, header, head


def _title_rows(head: list[Row], no_header: bool) -> int:
    """A title is the rows above the table, each with at most half as many cells filled."""
    counts = [len(row.filled()) for row in head]
    start = next(i for i, count in enumerate(counts) if 2 * count > max(counts))
    first, below = head[start], head[start + 1 :]
    # One stray cell beside a narrow table does not make a title of the rows above it.
    wider = [count > max(counts[:start], default=0) for count in counts[start + 1 :]]
    if not start or 2 * sum(wider) < len(wider):
        return 0
    is_apart = first.number > head[start - 1].number + 1 and (
        not below or below[0].number == first.number + 1 or first.has_names(column_kinds(below))
    )
    if no_header:
        return start if is_apart and max(counts[:start]) == 1 else 0
    if is_apart:
        return start
    has_names = bool(below) and first.has_names(column_kinds(below))
    # pandas leaves its index columns unnamed, so its header may be blank but for the end.
    top = head[0].filled()
    if not has_names and min(top) > 0 and max(top) >= max(first.filled()):
        return 0
    is_lone = all(len(row.filled()) == 1 for row in head[:start])
    is_left = min(head[start - 1].filled()) <= min(first.filled())
    is_padded = len(head[0].cells) >= counts[start] > 2
    if is_lone and is_left and (has_names or is_padded):
        return start
    above, number = head[start - 1].number, first.number
    raise BadRow(
        number,
        f"this ({first.shown()}) has more cells than row {head[0].number} ({head[0].shown()}); add "
        f"--header-row {number} if it is the header below a title, --header-row {above},{number} "
        f"if both rows name the columns, or --header-row {head[0].number} if it holds values",
    )


def _without_repeats(rows: Iterable[Row], names: dict[int, str], notes: list[str]) -> Iterator[Row]:
    repeats, start = [], min(names, default=0)
    for row in rows:
        if doubts.repeats(row, names, start):
            repeats.append(row.number)
        else:
            yield row
    if repeats:
        notes.append(f"left out the header where it is repeated, in row {listed(repeats)}")


def _joined(header: list[Row]) -> dict[int, str]:
    """A group's name is written once, and holds for the columns up to the next group."""
    rows = [row.filled() for row in header]
    names: dict[int, str] = {}
    left: list[str] = []
    for i in sorted(set[int]().union(*rows)):
        words = [row.get(i, "") for row in rows]
        depth = next(level for level, word in enumerate(words) if word)
        if i - 1 in names and len(set(left) - {""}) > 1:
            words[:depth] = left[:depth]
        names[i], left = " ".join(dict.fromkeys(filter(None, words))), words
    return names


class _Columns:
    """Each column that has a name or a value, under a name that no other has."""

    def __init__(self, header: list[Row], head: list[Row]) -> None:
        self._header = header[-1].number if header else None
        self._width = max((len(row.cells) for row in header), default=limits.TABLE_COLUMNS)
        self._written = _joined(header)
        self._taken = set(self._written.values())
        self._copies = Counter[str]()
        self.names: dict[int, str] = {}
        self.made: list[str] = []
        self.grew = False
        """Whether a column had its first value so late that earlier objects lack it."""
        used = {i for row in head for i in row.filled() if i < self._width}
        for i in sorted({*self._written, *used}):
            self._add(i)

    def _add(self, i: int) -> None:
        is_index = i < next(iter(self._written), 0)
        stem = self._written.get(i) or ("index" if is_index else f"column_{column_letters(i)}")
        name = stem
        self._copies[stem] += i in self._written
        if i not in self._written or self._copies[stem] > 1:
            while name in self._taken:
                name = f"{stem}_{max(self._copies[stem], 2)}"
                self._copies[stem] += name in self._taken
            self._taken.add(name)
            if self._header:
                self.made.append(f"{column_letters(i)} is {name}")
        self.names[i] = name

    def objects(self, rows: Iterable[Row]) -> Iterator[dict[str, Any]]:
        names = list(self.names.values())
        usual = len(names) if list(self.names) == list(range(len(names))) else -1
        for row in rows:
            cells = row.cells
            yield dict(zip(names, cells, strict=True)) if len(cells) == usual else self._ragged(row)

    def _ragged(self, row: Row) -> dict[str, Any]:
        cells, names = row.cells, self.names
        for i, cell in enumerate(cells):
            if cell != "" and i not in self._written and str(cell).strip():
                if len(cells) > self._width and i > next(reversed(self._written), 0):
                    raise self._too_long(row)
                if i not in names:
                    self._add(i)
                    self.grew = True
        return {name: cells[i] if i < len(cells) else "" for i, name in names.items()}

    def _too_long(self, row: Row) -> BadRow:
        """The values of such a row may be in the wrong columns, so it is not read."""
        if not self._header:
            return BadRow(row.number, f"too many columns; the limit is {limits.TABLE_COLUMNS:,}")
        return BadRow(
            row.number,
            f"{len(row.cells)} values, but the header in row {self._header} has {self._width}; a "
            "value that holds the separator needs quotes. If this is not how the table is laid "
            "out, add --separator, --header-row or --last-row",
        )

"""A table's rows as they are written, and the kinds of value in their cells."""

import re
from collections import Counter
from string import ascii_uppercase
from typing import Any, NamedTuple

from fanfold.wording import listed

_KINDS = re.compile(
    r"(?P<date>\d{4}-\d\d-\d\d([ T]\d.*)?|\d\d?[./]\d\d?[./]\d{2,4}( \d.*)?|\d+:\d\d(:[\d.]+)?)"
    r"|(?P<number>[-+]?[$€£¥]?\.?\d[\d.,]*([eE][-+]?\d+)? ?[%$€£¥]?)"
    r"|(?P<link>[a-z]+://\S+)"
    r"|(?P<address>[^\s@]+@[^\s@]+)"
    r"|(?P<id>[A-Z]+-\d+|[\da-f]{8}(-[\da-f]{4}){3}-[\da-f]{12})"
)
_MISSING = re.compile(r"n/?a|nan|null|none|unknown|[-?.*\u2013\u2014]*|#[A-Z/0]{3,}[!?]?", re.I)


class Row(NamedTuple):
    number: int
    """A spreadsheet's row number: blank rows count, and a cell of many lines is in one row."""
    cells: list[Any]

    def filled(self) -> dict[int, str]:
        """The text of each cell that is not blank, by its column."""
        return {i: text for i, cell in enumerate(self.cells) if (text := str(cell).strip())}

    def shown(self) -> str:
        return listed([text[:40] for text in self.filled().values()], 4)

    def has_values(self, columns: dict[int, str]) -> bool:
        return any(kind(text) for i, text in self.filled().items() if i in columns)

    def has_names(self, columns: dict[int, str]) -> bool:
        """Whether it has only words where the columns have numbers, dates or links."""
        texts = [text for i, text in self.filled().items() if i in columns]
        return not any(map(kind, texts)) and not all(map(_MISSING.fullmatch, texts))


class BadRow(Exception):
    def __init__(self, number: int, message: str) -> None:
        super().__init__(f"row {number}: {message}")
        self.number = number


def is_blank(cells: list[Any]) -> bool:
    for cell in cells:  # noqa: SIM110 (A generator would take a tenth of a large file's time.)
        if cell != "" and str(cell).strip():
            return False
    return True


def column_letters(index: int) -> str:
    return (column_letters(index // 26 - 1) if index >= 26 else "") + ascii_uppercase[index % 26]


def kind(text: str) -> str | None:
    """Words have no kind."""
    return found.lastgroup if (found := _KINDS.fullmatch(text[:200])) else None


def column_kinds(rows: list[Row]) -> dict[int, str]:
    """The kind of each column in which most values have the same one."""
    columns: dict[int, Counter[str | None]] = {}
    for row in rows:
        for i, text in row.filled().items():
            if not _MISSING.fullmatch(text):
                columns.setdefault(i, Counter())[kind(text)] += 1
    return {
        i: usual
        for i, kinds in columns.items()
        for usual, count in kinds.most_common(1)
        if usual and 3 * count >= 2 * kinds.total()
    }

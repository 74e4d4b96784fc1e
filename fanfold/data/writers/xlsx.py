"""A table as an Excel workbook. What does not fit goes on in the next column or the next sheet."""

from itertools import chain, islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from fanfold.data.writers.table import SpooledTable, check_width
from fanfold.data.writers.text import cell_text

CELL_UNITS = 32_767
"""Excel counts a cell's text in UTF-16 units."""
SHEET_ROWS = 1_048_575
"""The rows that a sheet holds below its header."""
EXACT_BELOW = 10**15
"""Excel rounds a number to 15 digits, which would spoil a longer id."""


def write_xlsx(table: SpooledTable, path: Path) -> None:
    from xlsxwriter import Workbook
    from xlsxwriter.exceptions import FileCreateError

    spans = [1] * len(table.columns)
    for row in chain([table.columns], table):
        for column, value in enumerate(row):
            spans[column] = max(spans[column], len(_cells(value)))
    check_width(sum(spans))
    try:
        with TemporaryDirectory() as scratch:
            options = {"constant_memory": True, "tmpdir": scratch, "use_zip64": True}
            with Workbook(path, options) as workbook:
                _fill(workbook, table, spans)
    except FileCreateError as error:
        raise error.args[0] from None  # It wraps the OSError, such as that of a full disk.


def _fill(workbook: Any, table: SpooledTable, spans: list[int]) -> None:
    """`spans` says how many of the sheet's columns each of the table's takes."""
    header: list[str] = []
    for name, span in zip(table.columns, spans, strict=True):
        names = _cells(name)
        header += names + [f"{name[:200]} ({n + 1})" for n in range(len(names), span)]
    rows, bold = iter(table), workbook.add_format({"bold": True})
    for _ in range(0, table.count or 1, SHEET_ROWS):
        sheet = workbook.add_worksheet()
        sheet.freeze_panes(1, 0)
        # Not `sheet.write`: it would make formulas and links out of texts.
        writers = {str: sheet.write_string, bool: sheet.write_boolean}
        for column, name in enumerate(header):
            sheet.write_string(0, column, name, bold)
        for number, row in enumerate(islice(rows, SHEET_ROWS), 1):
            first = 0
            for value, span in zip(row, spans, strict=True):
                for column, cell in enumerate(_cells(value), first):
                    writers.get(type(cell), sheet.write_number)(number, column, cell)
                first += span


def _cells(value: Any) -> list[Any]:
    if isinstance(value, float) or (isinstance(value, int) and abs(value) < EXACT_BELOW):
        return [value]
    text = cell_text(value)
    if len(text) <= CELL_UNITS // 2:
        return [text] if text else []
    pieces, start = [], 0
    while start < len(text):
        units = text[start : start + CELL_UNITS].encode("utf-16-le")[: 2 * CELL_UNITS]
        # A character that the cut has halved is left for the next piece.
        pieces.append(units.decode("utf-16-le", "ignore"))
        start += len(pieces[-1])
    return pieces

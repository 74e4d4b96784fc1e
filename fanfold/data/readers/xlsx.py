"""One sheet of an Excel workbook, as an array of row objects."""

from collections.abc import Iterator
from datetime import timedelta
from decimal import Decimal
from pathlib import Path
from typing import Any
from zipfile import BadZipFile, ZipFile

from python_calamine import (
    CalamineError,
    CalamineSheet,
    CalamineWorkbook,
    CellError,
    SheetVisibleEnum,
)

from fanfold import limits
from fanfold.data.readers.reading import Layout, Reading, Unreadable
from fanfold.data.readers.table import BadRow, column_letters, is_blank, read_table
from fanfold.data.readers.xlsx_xml import SheetXml
from fanfold.errors import suggest
from fanfold.wording import listed

_OLE_FILE = b"\xd0\xcf\x11\xe0"


def read(path: Path, layout: Layout) -> Reading:
    with path.open("rb") as file:
        if file.read(4) == _OLE_FILE:
            raise Unreadable("this has a password, or is an old .xls file; save a plain .xlsx copy")
    with ZipFile(path) as archive:
        if sum(part.file_size for part in archive.infolist()) > limits.UNPACKED_BYTES:
            message = (
                f"it unpacks to too much; the limit is {limits.UNPACKED_BYTES // limits.MB} MB"
            )
            raise Unreadable(message, "file_too_large")
        # Calamine checks no checksum, so damage could pass for other text.
        if damaged := archive.testzip():
            raise BadZipFile(damaged)
        chosen, notes = _choose(CalamineWorkbook.from_path(path), layout.sheet)
        try:
            xml = SheetXml(archive, chosen.name)
            xml.check_formulas()
            table = read_table(_rows(chosen, xml.exact_numbers(), notes))
        except BadRow as error:
            raise Unreadable(f"sheet {chosen.name!r}, {error}") from None
    _null_blanks(table.value)
    return Reading(table.value, table.notes + notes)


def _choose(book: CalamineWorkbook, wanted: str | None) -> tuple[CalamineSheet, list[str]]:
    """The sheet that was asked for, else the first visible one that holds a table."""
    if wanted is not None:
        if wanted not in book.sheet_names:
            raise Unreadable(f"there is no sheet {wanted!r}; {suggest(wanted, book.sheet_names)}")
        return _load(book, wanted), []
    ranks = {}
    for about in book.sheets_metadata:
        sheet = _load(book, about.name)
        if sheet.height:
            ranks[sheet] = about.visible == SheetVisibleEnum.Visible, _is_table(sheet)
    if not ranks:
        raise Unreadable("the workbook is empty", "file_empty")
    chosen = max(ranks, key=ranks.__getitem__)
    if not (others := [sheet.name for sheet in ranks if sheet is not chosen]):
        return chosen, []
    note = f"read the sheet {chosen.name}, and left out {listed(others)}"
    return chosen, [f"{note}; FILE.xlsx#SHEET names another"]


def _load(book: CalamineWorkbook, name: str) -> CalamineSheet:
    """One stray cell far from the table makes a sheet of millions of blanks."""
    try:
        sheet = book.get_sheet_by_name(name, load_merged_cells=True)
        last_row, last_column = sheet.end or (0, 0)
        if (last_row + 1) * (last_column + 1) <= limits.SHEET_CELLS:
            return sheet
    except CalamineError as error:
        if "Cell limit" not in str(error):
            raise
    message = f"sheet {name!r} spans too many cells; the limit is {limits.SHEET_CELLS:,}"
    raise Unreadable(f"{message}, so clear what lies outside the table", "file_too_large")


def _is_table(sheet: CalamineSheet) -> bool:
    """A cover or a page of notes is a single row or column."""
    return sheet.height > 1 and sheet.width > 1


def _rows(
    sheet: CalamineSheet, exact: dict[tuple[str, int], str | int], notes: list[str]
) -> Iterator[list[Any]]:
    margin = [""] * (sheet.start or (0, 0))[1]
    letters = [column_letters(i) for i in range(len(margin) + sheet.width)]
    continued: dict[int, list[int]] = {}
    for (top, left), (bottom, _) in sheet.merged_cell_ranges:
        for index in range(top + 1, min(bottom, sheet.total_height) + 1):
            continued.setdefault(index, []).append(left)
    errors, rounded, above = [], [], [""] * len(letters)
    rows: Iterator[list[Any]] = sheet.iter_rows(preserve_errors=True)
    for index, cells in enumerate(rows):
        row: list[Any] = margin + cells
        for i, cell in enumerate(row):
            if type(cell) is str:
                continue
            if (value := exact.get((letters[i], index + 1))) is None:
                value = _value(cell)
                if isinstance(cell, CellError):
                    errors.append(f"{letters[i]}{index + 1}")
                elif isinstance(cell, float) and abs(cell) >= 1e15:
                    rounded.append(f"{letters[i]}{index + 1}")
            row[i] = value
        # A cell that is merged downwards belongs to each row that it spans.
        if index not in continued or not is_blank(row):
            for i in continued.get(index, ()):
                row[i : i + 1] = above[i : i + 1]
            above = row
        yield row
    if errors:
        notes.append(f"errors such as #N/A are read as text, in {listed(errors)}")
    if rounded:
        notes.append(f"Excel keeps only 15 digits of the numbers in {listed(rounded)}")


def _value(cell: Any) -> Any:
    if isinstance(cell, float):
        # Excel has only floats. `repr` avoids the digits that binary would make up for a long one.
        return int(Decimal(repr(cell))) if cell.is_integer() else cell
    if isinstance(cell, CellError):
        return cell.value
    if isinstance(cell, timedelta):
        minutes, seconds = divmod(round(abs(cell.total_seconds())), 60)
        return f"{'-' * (cell.days < 0)}{minutes // 60}:{minutes % 60:02}:{seconds:02}"
    return cell if isinstance(cell, int) else str(cell)


def _null_blanks(rows: list[dict[str, Any]]) -> None:
    """Among numbers a blank becomes null, so that a query can still add the column up."""
    for name in rows[0] if rows else ():
        if {type(row[name]) for row in rows if row[name] != ""} - {str}:
            for row in rows:
                if row[name] == "":
                    row[name] = None

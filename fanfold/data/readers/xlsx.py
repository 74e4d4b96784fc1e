"""One sheet of a workbook, in any format that calamine opens, as an array of row objects."""

from collections.abc import Iterator
from datetime import timedelta
from decimal import Decimal
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple
from zipfile import BadZipFile, ZipFile

from python_calamine import (
    CalamineError,
    CalamineSheet,
    CalamineWorkbook,
    CellError,
    PasswordError,
    SheetTypeEnum,
    SheetVisibleEnum,
)

from fanfold import limits
from fanfold.data.readers.durations import duration
from fanfold.data.readers.number_formats import NumberFormat
from fanfold.data.readers.ods_xml import OdsXml, Span
from fanfold.data.readers.reading import Layout, Reading, Unreadable
from fanfold.data.readers.rows import BadRow, column_letters, is_blank
from fanfold.data.readers.table import read_table
from fanfold.data.readers.xlsx_xml import SheetXml
from fanfold.errors import suggest
from fanfold.wording import listed

_OLE_FILE = b"\xd0\xcf\x11\xe0"
_PASSWORD = "this has a password; save a copy without one"


class _Details(NamedTuple):
    """What a sheet holds beside its values. A cell is found by its row's number and its letters."""

    merged: list[Span]
    formats: dict[int, dict[str, NumberFormat]] | None
    """None where they cannot be read."""
    long_numbers: dict[int, dict[str, int]]


def read(path: Path, layout: Layout) -> Reading:
    suffix = _format(path)
    if suffix != path.suffix:
        # Calamine goes by the suffix, and programs write .xls on all kinds of workbook.
        path = path.rename(path.with_suffix(suffix))
    try:
        book = CalamineWorkbook.from_path(path)
    except PasswordError:
        raise Unreadable(_PASSWORD) from None
    sheet, notes = _choose(book, layout.sheet, merges=suffix != ".ods")
    try:
        details = _details(path, sheet, layout)
        table = read_table(_rows(sheet, details, layout, notes), layout)
    except BadRow as error:
        raise Unreadable(f"sheet {sheet.name!r}, {error}") from None
    _null_blanks(table.value)
    table.notes += notes
    return table


def _format(path: Path) -> str:
    """The suffix that suits the content, once an archive is known to be whole and not too large."""
    with path.open("rb") as file:
        if file.read(4) == _OLE_FILE:
            # A newer workbook with a password is in the old format's container.
            if "EncryptedPackage".encode("utf-16-le") in file.read():
                raise Unreadable(_PASSWORD)
            return ".xls"
    with ZipFile(path) as archive:
        if sum(part.file_size for part in archive.infolist()) > limits.UNPACKED_BYTES:
            message = (
                f"it unpacks to too much; the limit is {limits.UNPACKED_BYTES // limits.MB} MB"
            )
            raise Unreadable(message, "file_too_large")
        # Calamine checks no checksum, so damage could pass for other text.
        if damaged := archive.testzip():
            raise BadZipFile(damaged)
        names = [name.lower() for name in archive.namelist()]
    if "content.xml" in names:
        return ".ods"
    return ".xlsb" if any(name.endswith("workbook.bin") for name in names) else ".xlsx"


def _details(path: Path, sheet: CalamineSheet, layout: Layout) -> _Details:
    if path.suffix in (".xls", ".xlsb"):
        return _Details(sheet.merged_cell_ranges, None, {})
    with ZipFile(path) as archive:
        if path.suffix == ".ods":
            ods = OdsXml(archive, sheet.name)
            return _Details(ods.merged, ods.formats, {})
        xml = SheetXml(archive, sheet.name)
        xml.check_formulas(layout.last_row)
        return _Details(sheet.merged_cell_ranges, xml.formats(), xml.long_numbers())


def _choose(
    book: CalamineWorkbook, wanted: str | None, merges: bool
) -> tuple[CalamineSheet, list[str]]:
    """The sheet that was asked for, else the first visible one that holds a table."""
    if wanted is not None:
        if wanted not in book.sheet_names:
            raise Unreadable(f"there is no sheet {wanted!r}; {suggest(wanted, book.sheet_names)}")
        return _load(book, wanted, merges), []
    ranks = {}
    for about in book.sheets_metadata:
        if (
            about.typ == SheetTypeEnum.WorkSheet
            and (sheet := _load(book, about.name, merges)).height
        ):
            ranks[sheet] = about.visible == SheetVisibleEnum.Visible, _is_table(sheet)
    if not ranks:
        raise Unreadable("the workbook is empty", "file_empty")
    chosen = max(ranks, key=ranks.__getitem__)
    if not (others := [sheet.name for sheet in ranks if sheet is not chosen]):
        return chosen, []
    note = f"read the sheet {chosen.name}, and left out {listed(others)}"
    return chosen, [f"{note}; --sheet names another"]


def _load(book: CalamineWorkbook, name: str, merges: bool) -> CalamineSheet:
    """One stray cell far from the table makes a sheet of millions of blanks."""
    try:
        sheet = book.get_sheet_by_name(name, load_merged_cells=merges)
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
    sheet: CalamineSheet, details: _Details, layout: Layout, notes: list[str]
) -> Iterator[list[Any]]:
    margin = [""] * (sheet.start or (0, 0))[1]
    letters = [column_letters(i) for i in range(len(margin) + sheet.width)]
    continued: dict[int, list[int]] = {}
    for (top, left), (bottom, _) in details.merged:
        for index in range(top + 1, min(bottom, sheet.total_height) + 1):
            continued.setdefault(index + 1, []).append(left)
    errors, rounded, above, has_numbers = [], [], [""] * len(letters), False
    rows: Iterator[list[Any]] = sheet.iter_rows(preserve_errors=True) if sheet.height else iter(())
    for number, cells in enumerate(islice(rows, layout.last_row), 1):
        row: list[Any] = margin + cells
        formats = details.formats and details.formats.get(number)
        long_numbers = details.long_numbers.get(number, {})
        for i, cell in enumerate(row):
            if type(cell) is str:
                continue
            value = _value(cell)
            if type(cell) in (float, int):
                has_numbers = True
                if abs(cell) >= 1e15:
                    value = long_numbers.get(letters[i], value)
                    if letters[i] not in long_numbers:
                        rounded.append(f"{letters[i]}{number}")
                if formats and letters[i] in formats:
                    value = formats[letters[i]].show(value)
            elif isinstance(cell, CellError):
                errors.append(f"{letters[i]}{number}")
            row[i] = value
        # A cell that is merged downwards belongs to each row that it spans.
        if number not in continued or not is_blank(row):
            for i in continued.get(number, ()):
                row[i : i + 1] = above[i : i + 1]
            above = row
        yield row
    if errors:
        notes.append(f"errors such as #N/A are read as text, in {listed(errors)}")
    if rounded:
        notes.append(f"Excel keeps only 15 digits of the numbers in {listed(rounded)}")
    if has_numbers and details.formats is None:
        notes.append("numbers lack any percent sign or currency; to keep those, save it as .xlsx")


def _value(cell: Any) -> Any:
    if isinstance(cell, float):
        if not cell.is_integer():
            return cell
        # Excel has only floats. `repr` avoids the digits that binary would make up for a long one.
        return int(cell if abs(cell) < 1e15 else Decimal(repr(cell)))
    if isinstance(cell, CellError):
        return cell.value
    if isinstance(cell, timedelta):
        return duration(Decimal(f"{cell.total_seconds():.3f}"))
    return cell if isinstance(cell, int) else str(cell)


def _null_blanks(rows: list[dict[str, Any]]) -> None:
    """Among numbers a blank becomes null, so that a query can still add the column up."""
    for name in rows[0] if rows else ():
        if {type(row[name]) for row in rows if row[name] != ""} - {str}:
            for row in rows:
                if row[name] == "":
                    row[name] = None

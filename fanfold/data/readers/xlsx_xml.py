"""What calamine does not tell about a sheet, found by searching the sheet's own XML."""

import re
from pathlib import PurePosixPath
from xml.etree import ElementTree
from zipfile import ZipFile

from fanfold.data.readers.table import BadRow

_CELL = rb'<c r="([A-Z]+)(\d+)"'
_NUMBER = _CELL + rb'(?: s="(\d+)")?(?: t="n")?><v>(\d%b)<'
# A formula whose result is text may rightly have an empty one.
_FORMULA = _CELL + rb'(?![^>]* t="str")[^>]*><f\b[^>]*(?:/>|>[^<]*</f>)(?:<v ?/>|<v>%b</v>)?</c>'


class SheetXml:
    def __init__(self, archive: ZipFile, name: str) -> None:
        self._archive = archive
        sheets = self._find("workbook.xml", "{*}sheets/*")
        sheet = next(each for each in sheets if each.get("name") == name)
        link = next(value for key, value in sheet.items() if key.endswith("}id"))
        links = self._find("_rels/workbook.xml.rels", "*")
        target = next(each.attrib["Target"] for each in links if each.get("Id") == link)
        self._xml = archive.read(str(PurePosixPath("/xl", target))[1:])

    def check_formulas(self) -> None:
        """A program that writes a formula leaves no result, or a 0 and an order to recalculate."""
        is_stale = self._find("workbook.xml", "{*}calcPr[@fullCalcOnLoad='1']")
        if b"<f" in self._xml and (
            cell := re.search(_FORMULA % (b"0?" if is_stale else b""), self._xml)
        ):
            message = f"the formula in column {cell[1].decode()} has never been calculated"
            raise BadRow(int(cell[2]), f"{message}; recalculate it in a spreadsheet, and save")

    def exact_numbers(self) -> dict[tuple[str, int], str | int]:
        """Ids that a float would spoil: very long ones, and those shown with zeros in front."""
        formats = {
            each.get("numFmtId"): each.get("formatCode", "")
            for each in self._find("styles.xml", "{*}numFmts/*")
        }
        widths = {
            b"%d" % style: len(code)
            for style, each in enumerate(self._find("styles.xml", "{*}cellXfs/*"))
            if re.fullmatch("00+", code := formats.get(each.get("numFmtId"), ""))
        }
        numbers: dict[tuple[str, int], str | int] = {}
        for cell in re.finditer(_NUMBER % (b"+" if widths else b"{16,}"), self._xml):
            column, row, style, digits = cell.groups()
            if style in widths:
                numbers[column.decode(), int(row)] = digits.decode().zfill(widths[style])
            elif len(digits) > 15:
                numbers[column.decode(), int(row)] = int(digits)
        return numbers

    def _find(self, part: str, path: str) -> list[ElementTree.Element]:
        if f"xl/{part}" not in self._archive.namelist():
            return []
        return ElementTree.fromstring(self._archive.read(f"xl/{part}")).findall(path)

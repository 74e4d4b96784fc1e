"""What calamine does not tell about a sheet, found by searching the sheet's own XML."""

import posixpath
import re
from collections import defaultdict
from xml.etree import ElementTree
from zipfile import ZipFile

from fanfold.data.readers.number_formats import NumberFormat, parse_format
from fanfold.data.readers.rows import BadRow

_PLACE = rb'(?=[^>]*\br="([A-Z]+)(\d+)")'
_LONG = rb"<c " + _PLACE + rb'(?![^>]*\bt="[^n])[^>]*><v>(\d{16,})<'
# A formula whose result is text may rightly have an empty one.
_FORMULA = (
    rb'<c (?=[^>]*><f\b)%b(?![^>]*\bt="str")[^>]*>'
    rb"<f\b[^>]*(?:/>|>[^<]*</f>)(?:<v ?/>|<v>%b</v>)?</c>"
)
_BUILT_IN = {"9": "0%", "10": "0%"} | dict.fromkeys(("5", "6", "7", "8", "42", "44"), "$0")


class SheetXml:
    def __init__(self, archive: ZipFile, name: str) -> None:
        self._archive = archive
        # Report generators differ in their slashes, their capitals and their folders.
        self._parts = {each.replace("\\", "/").lower(): each for each in archive.namelist()}
        self._book = next(
            (part for kind, part in self._links("").values() if kind == "officeDocument"),
            "xl/workbook.xml",
        )
        links = self._links(self._book)
        styles = (part for kind, part in links.values() if kind == "styles")
        self._styles = next(styles, "xl/styles.xml")
        sheet = next(e for e in self._find(self._book, "{*}sheets/*") if e.get("name") == name)
        link = next(value for key, value in sheet.items() if key.endswith("}id"))
        self._xml = archive.read(self._parts[links[link][1]])
        if prefix := re.search(rb"<(\w+:)worksheet\b", self._xml[:1000]):
            self._xml = self._xml.replace(b"<" + prefix[1], b"<").replace(b"</" + prefix[1], b"</")

    def check_formulas(self, last_row: int | None) -> None:
        """A program that writes a formula leaves no result, or a 0 and an order to recalculate."""
        is_stale = self._find(self._book, "{*}calcPr[@fullCalcOnLoad='1']")
        pattern = _FORMULA % (_PLACE, b"0?" if is_stale else b"")
        cell = re.search(pattern, self._xml) if b"<f" in self._xml else None
        if cell and (last_row is None or int(cell[2]) <= last_row):
            message = f"the formula in column {cell[1].decode()} has never been calculated"
            raise BadRow(int(cell[2]), f"{message}; recalculate it in a spreadsheet, and save")

    def long_numbers(self) -> dict[int, dict[str, int]]:
        """By row and column, the ids that a float would spoil."""
        numbers: dict[int, dict[str, int]] = defaultdict(dict)
        if re.search(rb"<v>\d{16}", self._xml):
            for column, row, digits in re.findall(_LONG, self._xml):
                numbers[int(row)][column.decode()] = int(digits)
        return numbers

    def formats(self) -> dict[int, dict[str, NumberFormat]] | None:
        """By row and column, the formats that mean something; None if cells omit their places."""
        codes = _BUILT_IN | {
            each.get("numFmtId", ""): each.get("formatCode", "")
            for each in self._find(self._styles, "{*}numFmts/*")
        }
        styles = {
            b"%d" % style: found
            for style, each in enumerate(self._find(self._styles, "{*}cellXfs/*"))
            if (found := parse_format(codes.get(each.get("numFmtId", ""), "")))
        }
        formats: dict[int, dict[str, NumberFormat]] = defaultdict(dict)
        if styles:
            pattern = rb'<c (?=[^>]*\bs="(%b)")(?:%b)?' % (b"|".join(styles), _PLACE)
            for style, column, row in map(re.Match.groups, re.finditer(pattern, self._xml)):
                if not row:
                    return None
                formats[int(row)][column.decode()] = styles[style]
        return formats

    def _links(self, part: str) -> dict[str, tuple[str, str]]:
        """By its id, the kind and the name of each part that this one refers to."""
        folder, file = posixpath.split(part)
        links = {}
        for each in self._find(posixpath.join(folder, "_rels", f"{file}.rels"), "*"):
            target = posixpath.join("/", folder, each.get("Target", "").replace("\\", "/"))
            kind = posixpath.basename(each.get("Type", ""))
            links[each.get("Id", "")] = kind, posixpath.normpath(target).lstrip("/").lower()
        return links

    def _find(self, part: str, path: str) -> list[ElementTree.Element]:
        if part not in self._parts:
            return []
        return ElementTree.fromstring(self._archive.read(self._parts[part])).findall(path)

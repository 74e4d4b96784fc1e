"""What calamine does not tell about an OpenDocument sheet: its units and its merged cells."""

from collections import defaultdict
from xml.parsers import expat
from zipfile import ZipFile

from fanfold.data.readers.number_formats import NumberFormat
from fanfold.data.readers.rows import column_letters

Span = tuple[tuple[int, int], tuple[int, int]]


class OdsXml:
    def __init__(self, archive: ZipFile, name: str) -> None:
        self.formats: dict[int, dict[str, NumberFormat]] = defaultdict(dict)
        self.merged: list[Span] = []
        self._name = name
        self._is_chosen = False
        self._rows = range(0)
        self._column = 0
        parser = expat.ParserCreate()
        parser.StartElementHandler = self._start
        with archive.open("content.xml") as content:
            parser.ParseFile(content)

    def _start(self, tag: str, attributes: dict[str, str]) -> None:
        if tag == "table:table":
            self._is_chosen = attributes.get("table:name") == self._name
        elif self._is_chosen and tag == "table:table-row":
            count = int(attributes.get("table:number-rows-repeated", 1))
            self._rows, self._column = range(self._rows.stop, self._rows.stop + count), 0
        elif self._is_chosen and tag in ("table:table-cell", "table:covered-table-cell"):
            self._cell(attributes)

    def _cell(self, attributes: dict[str, str]) -> None:
        top, left = self._rows.start, self._column
        self._column += int(attributes.get("table:number-columns-repeated", 1))
        if (height := int(attributes.get("table:number-rows-spanned", 1))) > 1:
            self.merged.append(((top, left), (top + height - 1, left)))
        if attributes.get("office:value-type") == "percentage":
            unit = NumberFormat(after="%", is_percent=True)
        elif currency := attributes.get("office:currency"):
            unit = NumberFormat(after=f" {currency}")
        else:
            return
        for row in self._rows:
            for column in range(left, self._column):
                self.formats[row + 1][column_letters(column)] = unit

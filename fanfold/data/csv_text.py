"""CSV as an array of row objects. Values stay text, so that 007 and 1.10 survive."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterator

from fanfold import limits
from fanfold.data.syntax import Malformed


def _rows(text: str) -> Iterator[tuple[int, list[str]]]:
    header = text.lstrip().partition("\n")[0]
    # Spreadsheets write semicolons where the comma is the decimal mark.
    delimiter = max(",;\t", key=re.sub(r'"[^"]*"', "", header).count)
    csv.field_size_limit(max(csv.field_size_limit(), limits.INPUT_BYTES))
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True, strict=True)
    line = 1
    try:
        for row in reader:
            if any(cell.strip() for cell in row):
                yield line, row
            line = reader.line_num + 1
    except csv.Error as error:
        raise Malformed(line, f"not valid CSV: {error}; check this row's quotes") from None


def parse_csv(text: str) -> list[dict[str, str]]:
    rows = _rows(text)
    first, header = next(rows, (1, []))
    names = [name.strip() for name in header]
    for name, count in Counter(filter(None, names)).items():
        if count > 1:
            raise Malformed(first, f"the column {name[:80]!r} appears twice; rename one")
    values: list[dict[str, str]] = []
    most_rows = limits.INPUT_BYTES // (len("".join(names).encode()) or 1)
    for line, row in rows:
        if len(values) >= most_rows:
            size = f"{limits.INPUT_BYTES // limits.MB} MB"
            raise Malformed(line, f"each row repeats the columns' names, which passes {size} here")
        if len(row) != len(names):
            raise Malformed(
                line,
                f"{len(row)} values, but the header on line {first} has {len(names)}; the file "
                "must start with its header, and a value that holds the separator needs quotes",
            )
        value = {}
        for column, (name, cell) in enumerate(zip(names, row, strict=True), 1):
            if name:
                value[name] = cell
            elif cell.strip():
                message = f"column {column} has no name on line {first}, which must be the header"
                raise Malformed(line, message)
        values.append(value)
    return values

"""The formats that are text: CSV, TSV, JSON, Markdown and plain text."""

import csv
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any, TextIO

from msgspec.json import format as indented

from fanfold.data.writers.table import SpooledTable
from fanfold.values import encode

Sections = Iterable[tuple[str | None, str]]
"""A document's texts, each with its title if it has one."""

# Spreadsheets skip leading spaces, and in East Asia they take the full-width signs too.
_FORMULA = re.compile(r"[\t\r]|[\s\x00\ufeff]*[-+=@\uff0d\uff0b\uff1d\uff20]")
_NUMBER = re.compile(r" *[-+]\.?\d[\d.,]*(?:e[-+]?\d+)?%? *", re.ASCII | re.IGNORECASE)
# An underscore between two letters or digits marks nothing, and is common in names.
_MARKUP = re.compile(r"[\\`*\[\]<>|&~$#]|(?<![^\W_])_|_(?![^\W_])")
_LINE_BREAK = re.compile(r"\r\n?|\n")


def cell_text(value: Any) -> str:
    """A string as it is, nothing for null, and anything else as JSON."""
    if isinstance(value, str):
        return value
    return "" if value is None else encode(value).decode()


def _create(path: Path, encoding: str = "utf-8") -> TextIO:
    return path.open("w", encoding=encoding, newline="")


def write_csv(table: SpooledTable, path: Path, separator: str = ",") -> None:
    # Without a byte order mark, Excel reads the file in the machine's legacy encoding.
    with _create(path, "utf-8-sig") as file:
        writer = csv.writer(file, delimiter=separator)
        writer.writerow(map(_csv_cell, table.columns))
        writer.writerows(map(_csv_cell, row) for row in table)


def _csv_cell(value: Any) -> str:
    text = cell_text(value)
    return f"'{text}" if _FORMULA.match(text) and not _NUMBER.fullmatch(text) else text


def write_json_lines(table: SpooledTable, path: Path) -> None:
    with path.open("wb") as file:
        file.writelines(encode(row) + b"\n" for row in table.objects())


def write_json_array(table: SpooledTable, path: Path) -> None:
    with path.open("wb") as file:
        file.write(b"[")
        for number, row in enumerate(table.objects()):
            file.write((b",\n  " if number else b"\n  ") + encode(row))
        file.write(b"\n]\n")


def write_json_value(value: Any, path: Path) -> None:
    path.write_bytes(indented(encode(value)) + b"\n")


def write_markdown_table(table: SpooledTable, path: Path) -> None:
    def line(cells: Iterable[Any]) -> str:
        return f"| {' | '.join(map(_markdown_cell, cells))} |\n"

    with _create(path) as file:
        file.write(line(table.columns) + line("---" for _ in table.columns))
        file.writelines(map(line, table))


def _markdown_cell(value: Any) -> str:
    return _LINE_BREAK.sub("<br>", _MARKUP.sub(r"\\\g<0>", cell_text(value)))


def write_records(table: SpooledTable, path: Path) -> None:
    """A paragraph for each row. A value's further lines are indented, so none passes for a name."""
    with _create(path) as file:
        for row in table.objects():
            lines = (f"{name}: {cell_text(value)}" for name, value in row.items())
            file.writelines(_LINE_BREAK.sub("\n  ", line) + "\n" for line in lines)
            file.write("\n")


def write_markdown(sections: Sections, path: Path) -> None:
    """The texts are Markdown already. The titles are not."""
    write_text(((title and f"## {_markdown_cell(title)}", text) for title, text in sections), path)


def write_text(sections: Sections, path: Path) -> None:
    with _create(path) as file:
        for number, (title, text) in enumerate(sections):
            file.write(("\n" if number else "") + (f"{title}\n\n" if title else ""))
            file.write(text.removesuffix("\n") + "\n")

"""A table as Parquet. DuckDB writes it, and is told each column's type so that it guesses none."""

from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from fanfold import limits
from fanfold.data.writers.table import SpooledTable
from fanfold.data.writers.text import cell_text
from fanfold.errors import FanfoldError
from fanfold.values import encode

ROW_GROUP_BYTES = 16 * limits.MB
"""DuckDB holds a whole row group in memory."""

# A column gets the first type that holds all its kinds of value exactly, or else it is text.
_TYPES = {
    "BOOLEAN": {"bool"},
    "BIGINT": {"int53", "int64"},
    "DOUBLE": {"int53", "float"},
    "JSON": {"list", "dict"},
}
_COPY = """
    COPY (
        FROM read_json(
            $rows, columns = $types, format = 'newline_delimited', maximum_object_size = $longest
        )
    ) TO $path (FORMAT parquet, ROW_GROUP_SIZE $group)
"""


def write_parquet(table: SpooledTable, path: Path) -> None:
    import duckdb

    types = _types(table)
    with TemporaryDirectory() as scratch:
        rows, longest = Path(scratch, "rows.jsonl"), limits.MB
        with rows.open("wb") as file:
            for row in table.objects():
                for name, value in row.items():
                    if value is not None and types[name] == "VARCHAR":
                        row[name] = cell_text(value)
                longest = max(longest, file.write(encode(row) + b"\n"))
        group = table.count * ROW_GROUP_BYTES // (rows.stat().st_size or 1) + 1
        parameters = {"rows": str(rows), "types": types, "longest": longest, "group": group}
        try:
            with duckdb.connect(config={"threads": 1, "temp_directory": scratch}) as database:
                database.execute("SET enable_progress_bar = false")
                database.execute(_COPY, parameters | {"path": str(path)})
        except duckdb.Error as error:
            raise FanfoldError(f"DuckDB could not write the Parquet file: {error}") from None


def _types(table: SpooledTable) -> dict[str, str]:
    kinds: dict[str, set[str]] = {name: set() for name in table.columns}
    for row in table:
        for found, value in zip(kinds.values(), row, strict=True):
            if value is not None:
                found.add(_kind(value))
    return {
        name: next((type for type, holds in _TYPES.items() if found and found <= holds), "VARCHAR")
        for name, found in kinds.items()
    }


def _kind(value: Any) -> str:
    if type(value) is int and -(2**63) <= value < 2**63:
        return "int53" if abs(value) <= 2**53 else "int64"
    return type(value).__name__

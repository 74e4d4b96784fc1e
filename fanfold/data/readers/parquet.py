"""A Parquet file as an array of row objects."""

import json
import re
from base64 import b64decode
from collections.abc import Iterator
from itertools import count
from pathlib import Path
from typing import Any

import duckdb

from fanfold import limits
from fanfold.data.json_text import fraction
from fanfold.data.readers.arrow_schema import duration_readers
from fanfold.data.readers.reading import Layout, Reading, Unreadable, collect, too_large
from fanfold.values import encode

_PANDAS_INDEX = re.compile(r"__index_level_\d+__")

# JSON has no such numbers, and pandas writes NaN for a missing one.
_decoder = json.JSONDecoder(
    parse_float=fraction, parse_constant=lambda word: None if word == "NaN" else word
)


def read(path: Path, layout: Layout) -> Reading:
    database = duckdb.connect(config={"threads": 1, "autoinstall_known_extensions": False})
    database.execute("SET TimeZone = 'UTC'")
    database.execute("SET allowed_paths = [?]", [str(path)])
    database.execute("SET enable_external_access = false")
    database.execute("SET VARIABLE file = ?", [str(path)])
    table = "read_parquet(getvariable('file'), hive_partitioning = false)"
    names = [name for name, *_ in database.execute(f"DESCRIBE FROM {table}").fetchall()]
    [(length,)] = database.execute(f"SELECT count(*) FROM {table}").fetchall()
    # Each row repeats the names, and a few bytes of Parquet can stand for a billion rows.
    if length * len(encode(names)) > limits.INPUT_BYTES:
        raise too_large()
    pairs = database.execute("SELECT key, value FROM parquet_kv_metadata(getvariable('file'))")
    about = dict(pairs.fetchall())
    result = database.execute(f"SELECT to_json(struct_pack(*COLUMNS(*))) FROM {table}")
    batches = iter(lambda: result.fetchmany(2048), [])
    rows = (_decoder.decode(row) for batch in batches for (row,) in batch)
    readers = (
        duration_readers(b64decode(about[b"ARROW:schema"])) if b"ARROW:schema" in about else {}
    )
    if readers:
        rows = (row | {name: read(row[name]) for name, read in readers.items()} for row in rows)
    pandas = json.loads(about.get(b"pandas", "{}"))
    _check_periods(pandas)
    return Reading(collect(_with_index(rows, names, length, pandas)), is_table=True)


def _check_periods(pandas: dict[str, Any]) -> None:
    """pandas stores a period as a count from 1970, which would pass for an ordinary number."""
    for column in pandas.get("columns", ()):
        if str(column.get("numpy_type")).startswith("period["):
            message = f"the column {column.get('field_name')!r} holds pandas' periods"
            raise Unreadable(f"{message}; save it again as text, with astype(str)")


def _with_index(
    rows: Iterator[dict[str, Any]], names: list[str], length: int, pandas: dict[str, Any]
) -> Iterator[dict[str, Any]]:
    """pandas hides an unnamed index under a name of its own, and stores only a range's ends."""

    def free(stem: str) -> Iterator[str]:
        return (name for n in count(1) if (name := f"{stem}_{n}" if n > 1 else stem) not in names)

    spare = free("index")
    renamed = [next(spare) if _PANDAS_INDEX.fullmatch(name) else name for name in names]
    if renamed != names:
        rows = (dict(zip(renamed, row.values(), strict=True)) for row in rows)
    for index in pandas.get("index_columns", ()):
        if isinstance(index, dict) and index.get("kind") == "range":
            numbers = range(index["start"], index["stop"], index["step"])
            # A program that filters the rows may keep the old range, which then says nothing.
            if len(numbers) == length and (index["name"] or numbers != range(length)):
                name = next(free(str(index["name"] or "index")))
                return ({name: n} | row for n, row in zip(numbers, rows, strict=True))
    return rows

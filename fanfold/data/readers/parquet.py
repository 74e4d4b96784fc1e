"""A Parquet file as an array of row objects."""

import json
from decimal import Decimal
from pathlib import Path

import duckdb

from fanfold import limits
from fanfold.data.readers.reading import Layout, Reading, collect, too_large
from fanfold.values import encode

_PANDAS_INDEX = "__index_level_0__"


def _fraction(digits: str) -> float | str:
    """A decimal that a float cannot hold stays text."""
    number = float(digits)
    return number if Decimal(repr(number)) == Decimal(digits) else digits


# JSON has no such numbers, and pandas writes NaN for a missing one.
_decoder = json.JSONDecoder(
    parse_float=_fraction, parse_constant=lambda word: None if word == "NaN" else word
)


def read(path: Path, layout: Layout) -> Reading:
    database = duckdb.connect(config={"threads": 1, "autoinstall_known_extensions": False})
    database.execute("SET TimeZone = 'UTC'")
    database.execute("SET allowed_paths = [?]", [str(path)])
    database.execute("SET enable_external_access = false")
    database.execute("SET VARIABLE file = ?", [str(path)])
    table = "read_parquet(getvariable('file'), hive_partitioning = false)"
    names = [name for name, *_ in database.execute(f"DESCRIBE FROM {table}").fetchall()]
    [(count,)] = database.execute(f"SELECT count(*) FROM {table}").fetchall()
    # Each row repeats the names, and a few bytes of Parquet can stand for a billion rows.
    if count * len(encode(names)) > limits.INPUT_BYTES:
        raise too_large()
    if _PANDAS_INDEX in names and "index" not in names:
        table = f"(SELECT * RENAME ({_PANDAS_INDEX} AS index) FROM {table})"
    rows = database.execute(f"SELECT to_json(struct_pack(*COLUMNS(*))) FROM {table}")
    batches = iter(lambda: rows.fetchmany(2048), [])
    return Reading(collect(_decoder.decode(row) for batch in batches for (row,) in batch))

"""JSON rows as DuckDB's tables."""

from collections.abc import Mapping
from typing import Any

from duckdb import DuckDBPyConnection

from fanfold.data.queries.columns import leaves, quoted, replaced
from fanfold.data.queries.messages import TableSchema
from fanfold.values import canonical, decode, encode

_READ_AS = {"VARIANT": "JSON", "BIGNUM": "VARCHAR"}
"""`from_json` cannot read these types, but the insert casts to them."""


def declare(database: DuckDBPyConnection, name: str, columns: Mapping[str, Any]) -> None:
    database.execute(f"CREATE OR REPLACE TABLE {quoted(name)} ({_fields(columns)})")


def _fields(fields: Mapping[str, Any]) -> str:
    def sql(type: Any) -> str:
        if isinstance(type, dict):
            return f"STRUCT({_fields(type)})"
        return f"{sql(type[0])}[]" if isinstance(type, list) else str(type)

    return ", ".join(f"{quoted(name)} {sql(type)}" for name, type in fields.items())


class Loader:
    def __init__(self, database: DuckDBPyConnection, name: str, table: TableSchema, matched: bool):
        """`matched` says that the query tests mixed values for equality."""
        self._database = database
        self._renamed = table.renamed
        self._matched = matched
        types = {path: _READ_AS.get(type, type) for path, type in leaves(table.columns)}
        columns = replaced(table.columns, types)
        self._structure = encode(columns if table.of_objects else columns["value"]).decode()
        # Not `unnest(from_json(...))` for the columns: it holds a copy of all rows for each one.
        self._insert = f"""
            INSERT INTO {quoted(name)} SELECT {"parsed.*" if table.of_objects else "parsed"}
            FROM (SELECT from_json(unnest($rows::JSON::JSON[]), $structure) AS parsed)
        """

    def insert(self, rows: bytes) -> None:
        if self._renamed:
            rows = encode([row and self._rename(row) for row in decode(rows)])
        if self._matched:
            rows = canonical(_normalized(decode(rows)))
        self._database.execute(self._insert, {"rows": rows.decode(), "structure": self._structure})

    def _rename(self, row: dict[str, Any]) -> dict[str, Any]:
        return {self._renamed.get(name, name): value for name, value in row.items()}


def _normalized(value: Any) -> Any:
    """As in JSON, 3.0 is 3. In a mixed column, DuckDB would tell them apart."""
    if isinstance(value, dict):
        return {name: _normalized(child) for name, child in value.items()}
    if isinstance(value, list):
        return list(map(_normalized, value))
    is_whole = isinstance(value, float) and value.is_integer()
    return int(value) if is_whole else value

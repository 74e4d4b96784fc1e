"""The sandbox's side of a query: DuckDB, with no files, network or extensions.

A request is a line for each chunk of rows, and then a `QueryRequest`.
"""

import re
from collections import deque
from typing import Any

import duckdb
from duckdb import DuckDBPyConnection
from msgspec import json

from fanfold import limits
from fanfold.data.queries import results
from fanfold.data.queries.columns import BLANK
from fanfold.data.queries.exactness import Inspector, failed_cast
from fanfold.data.queries.loading import Loader, declare
from fanfold.data.queries.messages import QueryRequest, Refusal, Refused
from fanfold.data.queries.statement import Statement
from fanfold.data.sandbox import serve
from fanfold.values import encode, too_deep

MESSAGE_CHARACTERS = 700
_SETTINGS: dict[str, Any] = {
    "enable_external_access": False,
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
    "python_enable_replacements": False,
    "temp_directory": "",
    # This is no cap, since it does not count a long text that a function makes. The sandbox is.
    "memory_limit": f"{limits.SANDBOX_BYTES}B",
    # With one thread, rows come in the same order every time.
    "threads": 1,
}
_LAST_NAME = re.compile(r'.*"([^"\n]+)"')


def answer(lines: deque[bytes]) -> bytes | bytearray:
    """An array of rows, or their JSON Schema if there are none. Or else `!` and a `Refusal`."""
    request = json.decode(lines.pop(), type=QueryRequest)
    try:
        return _run(request, lines)
    except Refused as refused:
        refusal = refused.refusal
    except RecursionError:
        refusal = Refusal("refused", "the query or its result is nested too deeply")
    except (duckdb.ParserException, duckdb.CatalogException, duckdb.PermissionException) as error:
        refusal = Refusal(
            "refused", f"{_headline(error)} (its tables: {', '.join(request.tables)})"
        )
    except duckdb.OutOfMemoryException:
        raise MemoryError from None
    except duckdb.Error as error:
        refusal = Refusal("unbound" if request.chunks is None else "data", str(error))
    refusal.message = refusal.message[:MESSAGE_CHARACTERS]
    return b"!" + encode(refusal)


def _run(request: QueryRequest, lines: deque[bytes]) -> bytes | bytearray:
    database = duckdb.connect(config=_SETTINGS)
    database.execute("SET TimeZone = 'UTC'; SET lock_configuration = true")
    statement = Statement(database, request.sql)
    if request.only:
        return encode(statement.outline() if request.only == "outline" else statement.grouping())
    try:
        sql, columns = _bind(database, statement, request)
    except duckdb.BinderException as error:
        refusal = Inspector(database, statement, request.tables).explain(_headline(error))
        # Some SQL, such as `x.*`, needs a column's type, and no row is there to show it.
        is_blank = request.chunks == [] and any(table.open for table in request.tables.values())
        if is_blank and refusal.reason == "unbound" and not statement.has_total():
            return encode({"properties": {name: {} for name in statement.column_names()}})
        raise Refused(refusal) from None
    matched = Inspector(database, statement, request.tables).check()
    if too_deep(schema := results.schema(columns.items())):
        raise RecursionError
    if request.chunks is None:
        return encode(schema)
    _load(database, request, lines, matched)
    try:
        rows = results.rows(database, sql, columns)
    except duckdb.ConversionException as error:
        raise Refused(failed_cast(database, statement, request.tables, str(error))) from None
    return encode(schema) if rows == b"[]" else rows


def _headline(error: Exception) -> str:
    """DuckDB goes on to draw the SQL, and to list every signature of a function."""
    return " ".join(str(error).partition("\nLINE")[0].partition("\tCandidate functions")[0].split())


def _bind(
    database: DuckDBPyConnection, statement: Statement, request: QueryRequest
) -> tuple[str, dict[str, Any]]:
    """The SQL to run, and its columns. An open table gets each column that the SQL misses."""
    for name, table in request.tables.items():
        declare(database, name, table.columns)
    sql, added = request.sql, set[str]()
    while True:
        try:
            relation = database.sql(sql)
            break
        except duckdb.BinderException as error:
            if "UNNEST requires" in str(error) and sql is request.sql:
                sql = statement.unnesting_blanks()
                continue
            named = _LAST_NAME.match(str(error))
            if not named or named[1].lower() in added:
                raise
            added.add(named[1].lower())
            _add_column(database, request, named[1])
    fields = {new: old for table in request.tables.values() for old, new in table.renamed.items()}
    names = results.unique([fields.get(name, name) for name in relation.columns])
    return sql, dict(zip(names, relation.types, strict=True))


def _add_column(database: DuckDBPyConnection, request: QueryRequest, column: str) -> None:
    for name, table in request.tables.items():
        if table.open and column.lower() not in map(str.lower, table.columns):
            # `value` was only there because a table must have a column.
            table.columns = (table.columns if table.of_objects else {}) | {column: BLANK}
            table.of_objects = True
            declare(database, name, table.columns)


def _load(
    database: DuckDBPyConnection, request: QueryRequest, lines: deque[bytes], matched: bool
) -> None:
    loaders = {name: Loader(database, name, t, matched) for name, t in request.tables.items()}
    database.begin()
    for name in request.chunks or ():
        loaders[name].insert(lines.popleft())
    database.commit()


if __name__ == "__main__":
    serve(answer)

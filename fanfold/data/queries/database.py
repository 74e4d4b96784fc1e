"""The sandbox's side of a query: DuckDB, with no files, network or extensions.

A request is a line for each chunk of rows, and then a `Request`.
"""

import re
from collections import Counter, deque
from collections.abc import Callable
from typing import Any

import duckdb
from msgspec import Struct, json

from fanfold import limits
from fanfold.data.queries.columns import BLANK
from fanfold.data.sandbox import serve
from fanfold.values import objects_in, too_deep

ROWS_AT_ONCE = 1_000
MESSAGE_CHARACTERS = 700
TABLE_FUNCTIONS = ("unnest", "range", "generate_series", "json_each", "json_tree")
"""Others change settings, take pointers or run SQL that we have not read."""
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
_NUMBERS = ("float", "double", "decimal")
_NESTED = ("list", "array", "struct")

_encode = json.Encoder(decimal_format="number").encode


class Request(Struct):
    sql: str
    tables: dict[str, Any]
    chunks: list[str] | None
    """The table of each line of rows. Without it, the query is only described."""


class Refusal(Exception):
    """Its arguments are a word for the reason, and a message."""


def answer(lines: deque[bytes]) -> bytes | bytearray:
    """The rows, or their JSON Schema. Or else `!`, and the arguments of a refusal."""
    request = json.decode(lines.pop(), type=Request)
    try:
        return _run(request, lines)
    except Refusal as refusal:
        reason, message = refusal.args
    except RecursionError:
        reason, message = "refused", "the query or its result is nested too deeply"
    except duckdb.BinderException as error:
        reason, message = "unbound", _headline(error)
    except (duckdb.ParserException, duckdb.CatalogException, duckdb.PermissionException) as error:
        reason, message = "refused", f"{_headline(error)} (its tables: {', '.join(request.tables)})"
    except duckdb.OutOfMemoryException:
        raise MemoryError from None
    except duckdb.Error as error:
        reason, message = "unbound" if request.chunks is None else "data", str(error)
    return b"!" + _encode([reason, message[:MESSAGE_CHARACTERS]])


def _run(request: Request, lines: deque[bytes]) -> bytes | bytearray:
    database = duckdb.connect(config=_SETTINGS)
    _admit(database, request.sql)
    _load(database, request, lines)
    database.execute("SET lock_configuration = true")
    relation = _bind(database, request)
    names = Counter(map(str.lower, relation.columns))
    if twice := [name for name, count in names.items() if count > 1]:
        raise Refusal("unbound", f"two columns are named {twice[0]!r}; name each with AS")
    columns = list(zip(relation.columns, relation.types, strict=True))
    if too_deep(schema := _object(columns)):
        raise RecursionError
    if request.chunks is None:
        return _encode(schema)
    return _rows(columns, database.execute(request.sql))


def _headline(error: Exception) -> str:
    """DuckDB goes on to draw the SQL, and to list every signature of a function."""
    return " ".join(str(error).partition("\nLINE")[0].partition("\tCandidate functions")[0].split())


def _admit(database: duckdb.DuckDBPyConnection, sql: str) -> None:
    [(text,)] = database.execute("SELECT json_serialize_sql(?)", [sql]).fetchall()
    tree = json.decode(text)
    if tree["error"] and tree["error_type"] == "parser":
        raise Refusal("refused", f"Parser Error: {tree['error_message']}")
    if tree["error"] or len(tree["statements"]) != 1:
        raise Refusal(
            "refused", "write exactly one SELECT (a PIVOT needs its values listed with IN)"
        )
    for node in objects_in(tree):
        if node.get("type") == "TABLE_FUNCTION":
            name = node["function"].get("function_name", "")
            if name.lower() not in TABLE_FUNCTIONS:
                raise Refusal(
                    "refused", f"a query cannot call {name}; it reads only the tables in `from`"
                )


def _load(database: duckdb.DuckDBPyConnection, request: Request, lines: deque[bytes]) -> None:
    for table, types in request.tables.items():
        columns = types if isinstance(types, dict) else {"value": types}
        database.execute(f"CREATE TABLE {_quoted(table)} ({_declared(columns)})")
    for table in request.chunks or ():
        types = request.tables[table]
        depth = 2 if isinstance(types, dict) else 1
        sql = f"INSERT INTO {_quoted(table)} SELECT unnest(from_json(?, ?), max_depth := {depth})"
        # `from_json` reads no variant, but the insert casts JSON to one.
        structure = re.sub(r'"VARIANT"(?!:)', '"JSON"', _encode([types]).decode())
        database.execute(sql, [lines.popleft().decode(), structure])


def _declared(fields: dict[str, Any]) -> str:
    def sql(type: Any) -> str:
        if isinstance(type, dict):
            return f"STRUCT({_declared(type)})"
        return f"{sql(type[0])}[]" if isinstance(type, list) else str(type)

    return ", ".join(f"{_quoted(name)} {sql(type)}" for name, type in fields.items())


def _bind(database: duckdb.DuckDBPyConnection, request: Request) -> duckdb.DuckDBPyRelation:
    """Nothing says which columns an empty array has, so it gets each one that the SQL misses."""
    blank, added = [name for name, types in request.tables.items() if types == BLANK], {"value"}
    while True:
        try:
            return database.sql(request.sql)
        except duckdb.BinderException as error:
            named = _LAST_NAME.match(str(error))
            if not (blank and named) or named[1].lower() in added:
                raise
        added.add(named[1].lower())
        for table in blank:
            database.execute(f"ALTER TABLE {_quoted(table)} ADD {_quoted(named[1])} {BLANK}")


def _quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def _rows(columns: list[tuple[str, Any]], rows: duckdb.DuckDBPyConnection) -> bytearray:
    readers = [(name, _reader(type)) for name, type in columns]
    body = bytearray()
    while chunk := rows.fetchmany(ROWS_AT_ONCE):
        for row in chunk:
            cells = zip(readers, row, strict=True)
            body += b"," + _encode({name: read(cell) for (name, read), cell in cells})
        if len(body) > limits.TABLE_BYTES:
            raise Refusal("size", f"the query's rows are over {limits.TABLE_BYTES // limits.MB} MB")
    body[:1] = b"["
    return body + b"]"


def _reader(type: Any) -> Callable[[Any], Any]:
    """DuckDB hands over a JSON value as its text, at any depth."""
    if str(type) == "JSON":
        return lambda text: text and json.decode(text)
    if "JSON" not in str(type) or type.id not in _NESTED:
        return lambda value: value
    if type.id == "struct":
        readers = {name: _reader(child) for name, child in type.children}
        return lambda value: value and {name: read(value[name]) for name, read in readers.items()}
    read = _reader(type.children[0][1])
    return lambda values: values and list(map(read, values))


def _object(fields: Any) -> dict[str, Any]:
    return {"properties": {name: _schema(type) for name, type in fields}}


def _schema(type: Any) -> dict[str, Any]:
    if type.id == "struct":
        return _object(type.children)
    if type.id in _NESTED:
        return {"items": _schema(type.children[0][1])}
    if type.id.endswith(("int", "integer")):
        return {"type": "integer"}
    if type.id in _NUMBERS:
        return {"type": "number"}
    if type.id == "boolean":
        return {"type": "boolean"}
    is_text = type.id.startswith(("varchar", "date", "time")) and str(type) != "JSON"
    return {"type": "string"} if is_text else {}


if __name__ == "__main__":
    serve(answer)

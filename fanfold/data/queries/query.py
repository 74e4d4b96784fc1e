"""One query, from the side of the process that asks."""

from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from functools import lru_cache
from typing import Any, Self

from fanfold import limits, shapes
from fanfold.codes import Code
from fanfold.data.queries.columns import columns
from fanfold.data.sandbox import Crashed, Exhausted, Sandbox
from fanfold.errors import Failure
from fanfold.logs import log
from fanfold.shapes import UNKNOWN, Shape
from fanfold.values import decode, encode

ROWS_AT_ONCE = 1_000
_DATABASE = f"{__package__}.database"


class Unbound(Failure):
    """The SQL names something that its tables lack, or uses it as another type."""


class BadValue(Failure):
    """DuckDB's words may quote a value, so only the operator reads them."""

    def __init__(self, said: str) -> None:
        kind = said.partition(":")[0]
        hint = "; to cast a blank, use nullif(x, '')" if kind.startswith("Conversion") else ""
        super().__init__(Code.QUERY_FAILED, f"the query failed on a value ({kind}){hint}")
        self.said = said


class Query:
    """Add each table's rows in turn, then `run`. Both block; leaving the `with` ends either."""

    def __init__(self, sql: str, tables: Mapping[str, Shape]) -> None:
        """`tables` has what is known of their rows, so that one without any still has columns."""
        self._sql = sql
        self._tables = dict(tables)
        self._chunks: list[str] = []
        self._sandbox = Sandbox(_DATABASE)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._sandbox.close()

    def add(self, table: str, rows: list[Any]) -> None:
        for start in range(0, len(rows), ROWS_AT_ONCE):
            chunk = rows[start : start + ROWS_AT_ONCE]
            self._tables[table] |= shapes.of_values(chunk)
            self._chunks.append(table)
            with _as_failure():
                self._sandbox.send(encode(chunk))

    def run(self) -> bytes:
        """Its rows, as JSON. Raises Failure."""
        request = _request(self._sql, self._tables, self._chunks)
        try:
            return _ask(self._sandbox, request, limits.SANDBOX_SECONDS)
        except Unbound:
            # Some SQL, such as an `unnest`, needs a column's type, and no row is there to show it.
            if not self._chunks and not all(map(_is_described, self._tables.values())):
                return b"[]"
            raise


def rows_of(value: Any) -> list[Any]:
    """A value that is not a map's result, as a table."""
    return value if isinstance(value, list) else [] if value is None else [value]


def describe(sql: str, tables: Mapping[str, Shape]) -> Shape:
    """The shape of the query's rows. Raises Failure if it is sure not to work."""
    certain = all(map(_is_described, tables.values()))
    try:
        schema = _described(_request(sql, tables, None))
    except Unbound:
        if certain:
            raise
        return UNKNOWN
    return shapes.of_schema(decode(schema)) if certain else UNKNOWN


def _is_described(row: Shape) -> bool:
    return row.is_known and row.is_certain


@lru_cache(maxsize=128)  # A saved plan is checked for each event, and again when it runs.
def _described(request: bytes) -> bytes:
    with closing(Sandbox(_DATABASE)) as sandbox:
        return _ask(sandbox, request, limits.QUERY_CHECK_SECONDS)


def _request(sql: str, tables: Mapping[str, Shape], chunks: list[str] | None) -> bytes:
    types = {name: columns(name, row) for name, row in tables.items()}
    return encode({"sql": sql, "tables": types, "chunks": chunks})


def _ask(sandbox: Sandbox, request: bytes, seconds: float) -> bytes:
    with _as_failure():
        sandbox.send(request)
        reply = sandbox.reply(seconds)
    if not reply.startswith(b"!"):
        return reply
    reason, message = decode(reply[1:])
    if reason == "data":
        log.error("query_failed", error=message)
        raise BadValue(message)
    code = Code.QUERY_TOO_LARGE if reason == "size" else Code.QUERY_FAILED
    raise (Unbound if reason == "unbound" else Failure)(code, message)


@contextmanager
def _as_failure() -> Iterator[None]:
    try:
        yield
    except Exhausted as limit:
        raise Failure(Code.QUERY_TOO_LARGE, f"the query needs over {limit}") from None
    except Crashed:
        raise Failure(Code.QUERY_FAILED, "the query's process crashed") from None

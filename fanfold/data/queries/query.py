"""One query, from the side of the process that asks."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, Self

from msgspec import json

from fanfold import limits, shapes
from fanfold.codes import Code
from fanfold.data.queries import advice
from fanfold.data.queries.columns import table_of, without_free_objects
from fanfold.data.queries.messages import Grouping, Outline, Path, QueryRequest, Refusal, Refused
from fanfold.data.sandbox import Crashed, Exhausted, Sandbox
from fanfold.errors import Failure
from fanfold.logs import log
from fanfold.shapes import NOTHING, UNKNOWN, Shape
from fanfold.values import decode, encode

ROWS_AT_ONCE = 1_000
_DATABASE = f"{__package__}.database"


class BadValue(Failure):
    """DuckDB's words may quote a value, so only the operator reads them."""

    def __init__(self, message: str, said: str) -> None:
        super().__init__(Code.QUERY_FAILED, message)
        self.said = said


@dataclass
class _Loaded:
    """What is kept of the rows that a table was given."""

    shape: Shape = NOTHING
    numbers: list[int] = field(default_factory=list)
    examples: list[tuple[int, Any]] = field(default_factory=list)
    """The chunks that widened the shape. Among them is the first row with each kind of value."""

    def note(self, rows: list[Any], numbers: Sequence[int]) -> None:
        self.numbers += numbers
        if (shape := self.shape | shapes.of_values(rows)) != self.shape:
            self.shape = shape
            self.examples += zip(numbers, rows, strict=True)


class Query:
    """Add each table's rows in turn, then `run`. Both block; leaving the `with` ends either."""

    def __init__(self, sql: str, tables: Mapping[str, Shape]) -> None:
        """`tables` has what is known of their rows, so that one without any still has columns."""
        self._sql = sql
        self._known = {name: without_free_objects(row) for name, row in tables.items()}
        self._loaded = {name: _Loaded() for name in tables}
        self._chunks: list[str] = []
        self._sandbox = Sandbox(_DATABASE)
        self.empty_columns: list[str] | None = None
        """The columns of its result, once that is known to have no rows to show them."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._sandbox.close()

    def add(self, table: str, rows: list[Any], numbers: Sequence[int] = ()) -> None:
        """A refusal names a row by its number. By default, rows are counted from 1."""
        loaded = self._loaded[table]
        numbers = numbers or range(first := len(loaded.numbers) + 1, first + len(rows))
        for start in range(0, len(rows), ROWS_AT_ONCE):
            chunk = slice(start, start + ROWS_AT_ONCE)
            loaded.note(rows[chunk], numbers[chunk])
            self._chunks.append(table)
            with _as_failure():
                self._sandbox.send(encode(rows[chunk]))

    def run(self) -> bytes:
        """Its rows, as JSON. Raises Failure."""
        tables = {name: row | self._loaded[name].shape for name, row in self._known.items()}
        try:
            request = _request(self._sql, tables, self._chunks)
            reply = _ask(self._sandbox, request, limits.SANDBOX_SECONDS)
        except Refused as refused:
            refusal = refused.refusal
            loaded = self._loaded[refusal.column.table] if refusal.column else _Loaded()
            raise _failure(refusal, tables, loaded) from None
        if reply.startswith(b"["):
            return reply
        self.empty_columns = list(decode(reply)["properties"])
        return b"[]"


def rows_of(value: Any) -> list[Any]:
    """A value that is not a map's result, as a table."""
    return value if isinstance(value, list) else [] if value is None else [value]


def describe(sql: str, tables: Mapping[str, Shape]) -> Shape:
    """The shape of the query's rows. Raises Failure if it is sure not to work."""
    tables = {name: without_free_objects(row) for name, row in tables.items()}
    certain = all(row.is_known and row.is_certain for row in tables.values())
    try:
        schema = _described(_request(sql, tables, None))
    except Refused as refused:
        refusal, loaded = refused.refusal, _Loaded()
        if column := refusal.column:
            loaded.examples = _rows_behind(tables[column.table], column.path)
        elif not certain and refusal.reason in ("unbound", "inexact"):
            return UNKNOWN
        raise _failure(refusal, tables, loaded) from None
    return shapes.of_schema(decode(schema)) if certain else UNKNOWN


def outline(sql: str) -> Outline:
    """Ask only of SQL that has run."""
    return json.decode(_described(encode(QueryRequest(sql, {}, None, "outline"))), type=Outline)


def grouping(sql: str) -> Grouping | None:
    """Ask only of SQL that has run."""
    reply = _described(encode(QueryRequest(sql, {}, None, "grouping")))
    return None if reply == b"null" else json.decode(reply, type=Grouping)


def _rows_behind(row: Shape, path: Path) -> list[tuple[int, Any]]:
    """Before a run, the input's rows are known: as a table's own, or as a map's sources."""
    if path[0] == "source" and not row.elements and "source" in row.fields:
        return list(enumerate(({"source": each} for each in row.fields["source"].elements), 1))
    return list(enumerate(row.elements, 1))


@lru_cache(maxsize=128)  # A saved plan is checked for each event, and again when it runs.
def _described(request: bytes) -> bytes:
    with closing(Sandbox(_DATABASE)) as sandbox:
        return _ask(sandbox, request, limits.QUERY_CHECK_SECONDS)


def _request(sql: str, rows: Mapping[str, Shape], chunks: list[str] | None) -> bytes:
    tables = {name: table_of(row, has_rows=name in (chunks or ())) for name, row in rows.items()}
    return encode(QueryRequest(sql, tables, chunks))


def _ask(sandbox: Sandbox, request: bytes, seconds: float) -> bytes:
    with _as_failure():
        sandbox.send(request)
        reply = sandbox.reply(seconds)
    if reply.startswith(b"!"):
        raise Refused(json.decode(reply[1:], type=Refusal))
    return reply


def _failure(refusal: Refusal, tables: Mapping[str, Shape], loaded: _Loaded) -> Failure:
    """`loaded` is of the table whose column the refusal names."""
    if refusal.reason == "data":
        log.error("query_failed", error=refusal.message)
        if refusal.position is None:
            return BadValue(advice.bad_value(refusal), refusal.message)
        row = loaded.numbers[refusal.position]
        return BadValue(advice.failed_cast(refusal, row), refusal.message)
    if refusal.column:
        message = advice.inexact(refusal, tables[refusal.column.table], loaded.examples)
    else:
        message = advice.without_column(refusal) if refusal.hazard else refusal.message
    return Failure(Code.QUERY_TOO_LARGE if refusal.reason == "size" else Code.QUERY_FAILED, message)


@contextmanager
def _as_failure() -> Iterator[None]:
    try:
        yield
    except Exhausted as limit:
        raise Failure(Code.QUERY_TOO_LARGE, f"the query needs over {limit}") from None
    except Crashed:
        raise Failure(Code.QUERY_FAILED, "the query's process crashed") from None

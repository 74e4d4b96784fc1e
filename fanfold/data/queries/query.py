"""One query, from the side of the process that asks."""

import os
import subprocess
import sys
from collections.abc import Mapping
from contextlib import suppress
from functools import lru_cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any, Self

from fanfold import limits, shapes
from fanfold.codes import Code
from fanfold.data.queries.columns import columns
from fanfold.errors import Failure
from fanfold.logs import log
from fanfold.shapes import UNKNOWN, Shape
from fanfold.values import decode, encode

ROWS_AT_ONCE = 1_000
SPARE_SECONDS = 10
"""The child keeps its own time. This is for starting it, and for one that cannot stop itself."""
_INHERITED = ("SYSTEMROOT", "LD_LIBRARY_PATH")
"""Python needs these to start on some systems. The child gets no other setting, and so no key."""


class Unbound(Failure):
    """The SQL names something that its tables lack, or uses it as another type."""


class Query:
    """Add each table's rows in turn, then `run`. Both block; leaving the `with` ends either."""

    def __init__(self, sql: str, tables: Mapping[str, Shape]) -> None:
        """`tables` has what is known of their rows, so that one without any still has columns."""
        self._sql = sql
        self._tables = dict(tables)
        self._chunks: list[str] = []
        self._child = _Child()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._child.end()

    def add(self, table: str, rows: list[Any]) -> None:
        for start in range(0, len(rows), ROWS_AT_ONCE):
            chunk = rows[start : start + ROWS_AT_ONCE]
            self._tables[table] |= shapes.of_values(chunk)
            self._chunks.append(table)
            self._child.send(encode(chunk))

    def run(self) -> bytes:
        """Its rows, as JSON. Raises Failure."""
        request = _request(self._sql, self._tables, limits.QUERY_SECONDS, self._chunks)
        try:
            return self._child.ask(request, limits.QUERY_SECONDS)
        except Unbound:
            # Nothing says which columns an empty array has, so no name in the SQL can be found.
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
        schema = _described(_request(sql, tables, limits.QUERY_CHECK_SECONDS, None))
    except Unbound:
        if certain:
            raise
        return UNKNOWN
    return shapes.of_schema(decode(schema)) if certain else UNKNOWN


def _is_described(row: Shape) -> bool:
    return row.is_known and row.is_certain


@lru_cache(maxsize=128)  # A saved plan is checked for each event, and again when it runs.
def _described(request: bytes) -> bytes:
    child = _Child()
    try:
        return child.ask(request, limits.QUERY_CHECK_SECONDS)
    finally:
        child.end()


def _request(
    sql: str, tables: Mapping[str, Shape], seconds: float, chunks: list[str] | None
) -> bytes:
    types = {name: columns(name, row) for name, row in tables.items()}
    return encode({"sql": sql, "tables": types, "seconds": seconds, "chunks": chunks})


class _Child:
    def __init__(self) -> None:
        env = {name: os.environ[name] for name in _INHERITED if name in os.environ}
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", f"{__package__}.sandbox"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            env=env | {"PYTHONPATH": _import_path(), "TZ": "UTC"},
            # Ctrl-C must suspend the run, and not fail its query.
            start_new_session=True,
        )

    def send(self, line: bytes) -> None:
        assert self._process.stdin
        with suppress(BrokenPipeError):  # `ask` finds out why it has ended.
            self._process.stdin.writelines((line, b"\n"))

    def ask(self, request: bytes, seconds: float) -> bytes:
        try:
            answer, said = self._process.communicate(request, seconds + SPARE_SECONDS)
        except subprocess.TimeoutExpired:
            raise _too_slow(seconds) from None
        if not self._process.returncode:
            return answer
        reason, _, message = said.decode(errors="replace").partition(": ")
        match reason:
            case "unbound" | "refused":
                raise (Unbound if reason == "unbound" else Failure)(Code.QUERY_FAILED, message)
            case "time":
                raise _too_slow(seconds)
            case "size":
                raise Failure(Code.QUERY_TOO_LARGE, message)
        # Any other error may quote the data.
        log.error(
            "query_failed",
            error=said.decode(errors="replace")[-2000:],
            exit=self._process.returncode,
        )
        kind = message.partition(":")[0] if reason == "data" else "its process died"
        raise Failure(Code.QUERY_FAILED, f"the query failed ({kind}); its log has the cause")

    def end(self) -> None:
        self._process.kill()
        self._process.wait()


def _import_path() -> str:
    """Some hosts put the packages on `sys.path` themselves. An app's own folders stay off it."""
    homes = (find_spec(name) for name in ("fanfold", "duckdb"))
    return os.pathsep.join(
        str(Path(each.origin).parents[1]) for each in homes if each and each.origin
    )


def _too_slow(seconds: float) -> Failure:
    return Failure(Code.QUERY_TOO_LARGE, f"the query took over {seconds:g} seconds")

"""Refuses a query that would not be exact, and finds the column that is to blame.

A plan does not say which column a value came from. But a hazard goes away when its column is given
a harmless type, so the query is planned again on such stand-ins.
"""

from bisect import bisect_left
from collections import Counter
from collections.abc import Mapping

from duckdb import DuckDBPyConnection

from fanfold.data.queries import hazards
from fanfold.data.queries.columns import BLANK, LONG, leaves, quoted, replaced
from fanfold.data.queries.hazards import Findings
from fanfold.data.queries.loading import declare
from fanfold.data.queries.messages import Column, Hazard, Refusal, Refused, TableSchema
from fanfold.data.queries.statement import Statement
from fanfold.values import decode

_SUSPECTS: dict[Hazard, tuple[str, ...]] = {
    "mixed": ("VARIANT", "JSON"),
    "text": ("VARCHAR",),
    "long": (LONG, "HUGEINT", "BIGNUM"),
    "union": ("BIGINT", LONG, "HUGEINT", "BIGNUM", "DOUBLE", "BOOLEAN"),
    "literal": (),
}
"""The types of the columns that can cause each hazard."""
_HARMLESS_UNLESS_BLAMED = ("mixed", "long")
"""JSON that the SQL makes is its own affair, and a count is a BIGINT that a double can hold."""
_PLAN = "SELECT json_serialize_plan(?, skip_null := true, skip_empty := true)"
_UNREADABLE = "DuckDB cannot show the query's plan, so its types cannot be checked; simplify it"


class Inspector:
    """It declares the tables anew, so it must be used before they have rows."""

    def __init__(
        self, database: DuckDBPyConnection, statement: Statement, tables: Mapping[str, TableSchema]
    ) -> None:
        self._database = database
        self._sql = statement.for_inspection()
        self._tables = tables
        self._findings = self._inspect()

    def check(self) -> bool:
        """Whether the query may test mixed values for equality. Raises Refused."""
        found = self._findings.hazards
        if found.keys() - _SUSPECTS.keys():
            raise Refused(Refusal("unbound", _UNREADABLE))
        for hazard, types in _SUSPECTS.items():
            if hazard in found:
                column = self._blame(hazard, types, "INTEGER" if hazard == "long" else BLANK)
                if column or hazard not in _HARMLESS_UNLESS_BLAMED:
                    raise Refused(Refusal("inexact", hazard=hazard, column=column))
        return self._findings.matched and bool(self._columns(_SUSPECTS["mixed"]))

    def explain(self, error: str) -> Refusal:
        """The refusal of SQL that DuckDB cannot bind, with the column whose type is why, if any."""
        suspects = _SUSPECTS | {"long": ("BIGNUM",)}
        for symptom in self._findings.hazards.keys() - _SUSPECTS.keys():
            for hazard in ("mixed", "text", "long"):
                if column := self._blame(symptom, suspects[hazard], BLANK):
                    return Refusal("inexact", error, hazard, column)
        return Refusal("unbound", error)

    def _blame(self, symptom: str, types: tuple[str, ...], stand_in: str) -> Column | None:
        suspects, count = self._columns(types), self._findings.hazards[symptom]

        def is_relieved(last: int) -> bool:
            self._declare(suspects[: last + 1], stand_in)
            return self._inspect().hazards[symptom] < count

        if not suspects:
            return None
        try:
            if not is_relieved(len(suspects) - 1):
                return None
            return suspects[bisect_left(range(len(suspects) - 1), True, key=is_relieved)]
        finally:
            self._declare([], stand_in)

    def _columns(self, types: tuple[str, ...]) -> list[Column]:
        return [
            Column(name, path)
            for name, table in self._tables.items()
            for path, type in leaves(table.columns)
            if type in types
        ]

    def _declare(self, columns: list[Column], stand_in: str) -> None:
        for name, table in self._tables.items():
            types = {column.path: stand_in for column in columns if column.table == name}
            declare(self._database, name, replaced(table.columns, types))

    def _inspect(self) -> Findings:
        """If the SQL has no plan, DuckDB's error stands in the place of the hazards."""
        [(text,)] = self._database.execute(_PLAN, [self._sql]).fetchall()
        plan = decode(text or "{}")
        if "plans" not in plan:
            return Findings(Counter([plan.get("error_message", _UNREADABLE)]), matched=False)
        return hazards.inspect(plan)


def failed_cast(
    database: DuckDBPyConnection,
    statement: Statement,
    tables: Mapping[str, TableSchema],
    error: str,
) -> Refusal:
    """The refusal of a value that the SQL casts, with the first cell that DuckDB's error quotes."""
    for names, cast in statement.strict_casts():
        for name, table in tables.items():
            for path, _ in leaves(table.columns):
                fields = [field for field in path if field is not None]
                if len(fields) < len(path) or fields[-1].lower() not in names:
                    continue
                cell = ".".join(map(quoted, [name, *fields]))
                sql = f"""
                    SELECT min(n) FROM (
                        SELECT row_number() OVER () - 1 AS n, {cell}::VARCHAR AS cell
                        FROM {quoted(name)}
                    ) WHERE contains($error, '''' || cell || '''')
                    OR contains($error, '"' || cell || '"')
                """
                [(position,)] = database.execute(sql, {"error": error}).fetchall()
                if position is not None:
                    return Refusal("data", error, None, Column(name, path), position, cast)
    return Refusal("data", error)

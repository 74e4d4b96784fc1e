"""What a query and its sandbox tell each other."""

from typing import Any, Literal, NamedTuple

from msgspec import Struct

Path = tuple[str | None, ...]
"""The fields that lead from a row to a value. None stands for the elements of an array."""
Field = tuple[str, ...]
"""A column's name, and those of any fields within it."""

Hazard = Literal["mixed", "text", "long", "union", "literal"]
"""A way in which DuckDB would change a value's type or rank without being asked.

- mixed: it orders or converts values of several types.
- text: it reads text as another type, and would take '2.5' for the integer 3.
- long: it rounds an integer of over 53 bits to a double.
- union: it gives one side of a UNION the type of the other.
- literal: it rounds a constant to the type of what that is compared with.
"""


class TableSchema(Struct):
    columns: dict[str, Any]
    """A type is its name, an object of types, or an array of one type."""
    of_objects: bool
    """Otherwise each row is the one column `value`."""
    renamed: dict[str, str]
    """The column of each field whose own name SQL cannot use."""
    open: bool
    """It has no rows, and may have columns that nothing has told of."""


class QueryRequest(Struct):
    sql: str
    tables: dict[str, TableSchema]
    chunks: list[str] | None
    """The table of each line of rows. Without it, the query is only described."""
    only: Literal["outline", "grouping"] | None = None
    """Asks only for that, which the SQL tells by itself."""


class Outline(Struct, frozen=True):
    """What its SQL says of how many rows a query gives."""

    limit: int | None = None
    merges: bool = False
    """It may give one row for several."""
    multiplies: bool = True
    """It may give more rows than it reads."""


class Comparison(NamedTuple):
    field: Field
    operator: str
    """As in SQL, except that `=` and `<>` with None stand for IS NULL and IS NOT NULL."""
    value: Any


class Grouping(Struct, frozen=True):
    """Each row of a query's result stands for the rows of one table that have its keys."""

    table: str
    keys: dict[int, Field]
    """By their positions among the result's columns."""
    where: list[Comparison]
    counts: dict[int, list[Comparison]]
    """The position of each `count(*)`, with its FILTER."""


class Column(Struct, frozen=True):
    table: str
    path: Path


class Refusal(Struct):
    reason: Literal["refused", "unbound", "inexact", "data", "size"]
    message: str = ""
    """Where the reason is `data`, it may quote a value."""
    hazard: Hazard | None = None
    column: Column | None = None
    position: int | None = None
    """The row that a cast failed on, from 0."""
    cast: str | None = None
    """That cast, as a TRY_CAST."""


class Refused(Exception):
    def __init__(self, refusal: Refusal) -> None:
        self.refusal = refusal

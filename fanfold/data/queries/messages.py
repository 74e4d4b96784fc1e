"""What a query and its sandbox tell each other."""

from typing import Any, Literal

from msgspec import Struct

Path = tuple[str | None, ...]
"""The fields that lead from a row to a value. None stands for the elements of an array."""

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
    outline: bool = False
    """Asks only for its `Outline`."""


class Outline(Struct, frozen=True):
    """What its SQL says of how many rows a query gives."""

    limit: int | None = None
    merges: bool = False
    """It may give one row for several."""
    multiplies: bool = True
    """It may give more rows than it reads."""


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

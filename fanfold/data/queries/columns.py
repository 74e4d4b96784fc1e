"""DuckDB's types for a table's rows. DuckDB's own guess would turn some texts into dates."""

from typing import Any

from fanfold.codes import Code
from fanfold.errors import Failure
from fanfold.shapes import NOTHING, Shape

STRUCT_FIELDS = 500
"""An object with more different fields than this is a mapping, and is not a struct."""
BLANK = '"NULL"'
"""The type of a column without a value. It suits whatever the SQL does with it."""
_SCALARS = {
    frozenset[str](): BLANK,
    frozenset({"string"}): "VARCHAR",
    frozenset({"boolean"}): "BOOLEAN",
    frozenset({"integer"}): "BIGINT",
    frozenset({"number"}): "DOUBLE",
    frozenset({"integer", "number"}): "DOUBLE",
}


def columns(table: str, row: Shape) -> Any:
    """A row's types, in the form that `from_json` takes. Only an object's fields are columns."""
    if row.kinds - {"null"} != {"object"} or not row.fields:
        return _type(row)
    if clash := _clash(row):
        message = f"SQL cannot tell {table!r}'s column {clash!r} from another; rename it at source"
        raise Failure(Code.QUERY_FAILED, message)
    return {name: _type(shape) for name, shape in row.fields.items()}


def _type(shape: Shape) -> Any:
    kinds = shape.kinds - {"null"}
    if kinds == {"array"}:
        return [_type(shape.items or NOTHING)]
    if kinds == {"object"} and 0 < len(shape.fields) <= STRUCT_FIELDS and not _clash(shape):
        return {name: _type(each) for name, each in shape.fields.items()}
    if shape.bits > 63 and not kinds & {"array", "object"}:
        return "VARCHAR"  # No integer type holds it, but its text is exact.
    # A double would round a long integer. A variant keeps each value as it is.
    return "VARIANT" if "number" in kinds and shape.bits > 53 else _SCALARS.get(kinds, "VARIANT")


def _clash(shape: Shape) -> str | None:
    """A field that SQL cannot name: it ignores letter case, and knows no empty name."""
    seen = {""}
    for name in shape.fields:
        if name.lower() in seen:
            return name or '""'
        seen.add(name.lower())
    return None

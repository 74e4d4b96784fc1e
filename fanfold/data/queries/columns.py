"""DuckDB's types for a table's rows. DuckDB's own guess would turn some texts into dates."""

from typing import Any

from fanfold.codes import Code
from fanfold.errors import Failure
from fanfold.shapes import NOTHING, Shape

STRUCT_FIELDS = 500
"""An object with more different fields than this is a mapping, and stays JSON."""
_SCALARS = {
    frozenset({"boolean"}): "BOOLEAN",
    frozenset({"integer"}): "BIGINT",
    frozenset({"number"}): "DOUBLE",
    frozenset({"integer", "number"}): "DOUBLE",
}


def columns(table: str, row: Shape) -> Any:
    """As DuckDB's `from_json` takes it. Only an object's fields become columns."""
    if row.kinds - {"null"} != {"object"} or not row.fields:
        return _type(row)
    if clash := _clash(row):
        message = f"SQL cannot tell the column {clash!r} of {table!r} from another; rename it"
        raise Failure(Code.QUERY_FAILED, message)
    return {name: _type(shape) for name, shape in row.fields.items()}


def _type(shape: Shape) -> Any:
    kinds = shape.kinds - {"null"}
    if kinds == {"array"}:
        return [_type(shape.items or NOTHING)]
    if kinds == {"object"} and 0 < len(shape.fields) <= STRUCT_FIELDS and not _clash(shape):
        return {name: _type(each) for name, each in shape.fields.items()}
    return "JSON" if kinds & {"array", "object"} else _SCALARS.get(kinds, "VARCHAR")


def _clash(shape: Shape) -> str | None:
    """A field that SQL cannot name: it ignores letter case, and knows no empty name."""
    seen = {""}
    for name in shape.fields:
        if name.lower() in seen:
            return name or '""'
        seen.add(name.lower())
    return None

"""DuckDB's types for a table's rows. DuckDB's own guess would turn some texts into dates."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

from fanfold.data.queries.messages import Path, TableSchema
from fanfold.shapes import NOTHING, UNKNOWN, Shape

STRUCT_FIELDS = 500
"""An object with more different fields than this is a mapping, and is not a struct."""
DOUBLE_BITS = 53
BLANK = '"NULL"'
"""The type of a column without a value. It suits whatever the SQL does with it."""
LONG = "INT64"
"""Another name for BIGINT. It marks the columns that a double cannot hold."""

# HUGEINT has 127 bits. The rest is room for a sum, and for the places of a decimal.
_INTEGERS = {DOUBLE_BITS: "BIGINT", 63: LONG, 96: "HUGEINT"}
_SCALARS = {
    frozenset[str](): BLANK,
    frozenset({"string"}): "VARCHAR",
    frozenset({"boolean"}): "BOOLEAN",
}


def table_of(row: Shape, *, has_rows: bool) -> TableSchema:
    """Only an object's fields are columns."""
    open = not (has_rows or row.is_known)
    if row.kinds - {"null"} != {"object"} or not row.fields:
        return TableSchema({"value": _type(row)}, of_objects=False, renamed={}, open=open)
    # None of them keeps its name, or SQL that meant one would silently get another.
    renamed = {name: f"{name} ({n})".lstrip() for n, name in enumerate(_clashing(row.fields), 1)}
    columns = {renamed.get(name, name): _type(shape) for name, shape in row.fields.items()}
    return TableSchema(columns, of_objects=True, renamed=renamed, open=open)


def without_free_objects(shape: Shape) -> Shape:
    """A schema's object of any fields is as good as unknown. Its values will show its type."""
    if shape.open and not shape.fields and shape.kinds - {"null"} == {"object"}:
        return UNKNOWN
    fields = {name: without_free_objects(each) for name, each in shape.fields.items()}
    return replace(shape, fields=fields, items=shape.items and without_free_objects(shape.items))


def _type(shape: Shape) -> Any:
    kinds = shape.kinds - {"null"}
    if kinds == {"array"}:
        return [_type(shape.items or NOTHING)]
    if kinds == {"object"} and 0 < len(shape.fields) <= STRUCT_FIELDS:
        if not _clashing(shape.fields):
            return {name: _type(each) for name, each in shape.fields.items()}
    elif kinds == {"integer"}:
        return next((type for bits, type in _INTEGERS.items() if shape.bits <= bits), "BIGNUM")
    elif kinds - {"integer"} == {"number"} and shape.bits <= DOUBLE_BITS:
        return "DOUBLE"
    return _SCALARS.get(kinds) or mixed_type(shape)


def mixed_type(shape: Shape) -> str:
    """Both keep each value as it is, but DuckDB rounds a variant's integers of over 63 bits."""
    return "JSON" if any(part.bits > 63 for part in shape.parts()) else "VARIANT"


def _clashing(names: Iterable[str]) -> list[str]:
    """The fields that SQL cannot name: it ignores letter case, and knows no empty name."""
    spellings = Counter(map(str.lower, names))
    return [name for name in names if not name or spellings[name.lower()] > 1]


def leaves(type: Any, path: Path = ()) -> Iterator[tuple[Path, str]]:
    """Each part of a type that is neither a struct nor a list."""
    if isinstance(type, dict):
        for name, child in type.items():
            yield from leaves(child, (*path, name))
    elif isinstance(type, list):
        yield from leaves(type[0], (*path, None))
    else:
        yield path, type


def replaced(type: Any, types: dict[Path, str], path: Path = ()) -> Any:
    """The type with other `types` for some of its leaves."""
    if isinstance(type, dict):
        return {name: replaced(child, types, (*path, name)) for name, child in type.items()}
    if isinstance(type, list):
        return [replaced(type[0], types, (*path, None))]
    return types.get(path, type)


def quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'

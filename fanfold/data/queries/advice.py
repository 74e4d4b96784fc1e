"""Words for a query that would not be exact: the column, the row and the cast, and no value."""

import re
from collections.abc import Iterable, Iterator
from typing import Any

from fanfold.data.queries.columns import DOUBLE_BITS, mixed_type, quoted, table_of
from fanfold.data.queries.messages import Hazard, Path, Refusal
from fanfold.shapes import NOTHING, Shape, type_name

DECIMAL_DIGITS = 38
DECIMAL_PLACES = 18

Numbered = Iterable[tuple[int, Any]]
"""Some of a table's rows in their order, each with its number."""

_LONG = "long"
_WORDS = {
    "integer": "a number",
    "number": "a fraction",
    _LONG: "an integer too long for a DOUBLE",
    "string": "text",
    "boolean": "a boolean",
    "array": "an array",
    "object": "an object",
}


def _from_text(name: str) -> str:
    """A TRY_CAST to the wrong type would give nothing but NULL, so each type is named."""
    return (
        f"TRY_CAST({name} AS DOUBLE) for a number, {name}::DATE for a date, or {name}::BOOLEAN for "
        "true and false"
    )


_WITHOUT_COLUMN: dict[Hazard | None, str] = {
    "text": f"the SQL uses text as another type; cast it to that type: {_from_text('x')}",
    "union": "the two sides of a UNION have different types; cast one, as in x::VARCHAR",
    "literal": "a constant would be rounded to the type of what it is compared with; write a "
    "number without quotes, or cast the other side, as in x::DECIMAL(38, 9)",
}


def without_column(refusal: Refusal) -> str:
    return _WITHOUT_COLUMN[refusal.hazard]


def inexact(refusal: Refusal, row: Shape, rows: Numbered) -> str:
    """`rows` has the first with each kind of value, if they are known yet."""
    assert refusal.column
    path = _in_rows(refusal.column.path, row)
    shape = row
    for step in path:
        shape = (shape.items or NOTHING) if step is None else shape.fields[step]
    # An element has no name of its own until the SQL unnests it.
    name = "element" if None in refusal.column.path else _spelled(refusal.column.path)
    holds = f"{_subject(refusal)} holds {_contents(shape, path, rows)}"
    match refusal.hazard:
        case "mixed":
            way_out = f", so say what to take it as: {_casts(name, shape)}"
        case "text":
            way_out = f"; cast it to the type that it meets: {_from_text(name)}"
        case "long":
            exact = _decimal(shape) or "BIGNUM"
            way_out = f"; cast what it meets to {exact}, or accept rounding with {name}::DOUBLE"
        case _:
            way_out = f", and the other side of the UNION does not; cast it, as in {name}::VARCHAR"
    return holds + way_out + (f". {refusal.message}" if refusal.message else "")


def failed_cast(refusal: Refusal, row: int) -> str:
    return (
        f"{_subject(refusal)} holds a value in row {row:,} that cannot be cast "
        f"(Conversion Error); {refusal.cast} gives NULL for such values"
    )


def bad_value(refusal: Refusal) -> str:
    kind = refusal.message.partition(":")[0]
    hint = "; TRY_CAST gives NULL for what it cannot cast" if kind.startswith("Conversion") else ""
    return f"the query failed on a value ({kind}){hint}"


def _subject(refusal: Refusal) -> str:
    assert refusal.column
    return f"the column {_spelled(refusal.column.path)} of {refusal.column.table!r}"


def _spelled(path: Path) -> str:
    def step(name: str | None) -> str:
        if name is None:
            return "[]"
        return "." + (name if re.fullmatch(r"[^\W\d]\w*", name) else quoted(name))

    return "".join(map(step, path)).removeprefix(".")


def _in_rows(path: Path, row: Shape) -> Path:
    """A path among a table's columns, as one among its rows' fields."""
    table = table_of(row, has_rows=True)
    fields: dict[str | None, str] = {new: old for old, new in table.renamed.items()}
    return (fields.get(path[0], path[0]), *path[1:]) if table.of_objects else path[1:]


def _contents(shape: Shape, path: Path, rows: Numbered) -> str:
    """Each kind of value, with the first row that has it."""
    is_long = shape.bits > DOUBLE_BITS
    kinds = [kind for kind in _WORDS if kind in shape.kinds]
    # Whole numbers and fractions are one kind, unless that is the trouble.
    same = {"integer": _LONG} if is_long else {"number": "integer"}
    first: dict[str, int] = {}
    for number, row in rows:
        for value in _values(row, path):
            if (kind := type_name(value)) != "integer" or not is_long or _is_long(value):
                first.setdefault(same.get(kind, kind), number)
    found = sorted({same.get(kind, kind): None for kind in kinds}, key=lambda k: first.get(k, 0))
    words = _WORDS | ({"object": "objects of no fixed fields"} if found == ["object"] else {})
    return " and ".join(words[k] + (f" (row {first[k]:,})" if k in first else "") for k in found)


def _is_long(integer: int) -> bool:
    return integer.bit_length() > DOUBLE_BITS


def _values(value: Any, path: Path) -> Iterator[Any]:
    if not path:
        yield value
    elif value is not None:
        for child in value if path[0] is None else [value.get(path[0])]:
            yield from _values(child, path[1:])


def _casts(name: str, shape: Shape) -> str:
    is_json = mixed_type(shape) == "JSON"
    text = f"({name} ->> '$')" if is_json else f"{name}::VARCHAR"
    if shape.kinds & {"integer", "number"}:
        type = _exact_type(shape)
        # Cast directly, true would be 1.
        value = text if is_json or "boolean" in shape.kinds else name
        cast = f"TRY_CAST({value} AS {type or 'DOUBLE'})"
        return f"{cast} for its numbers{'' if type else ', rounded'}, or {text} for text"
    if "array" in shape.kinds and not is_json:
        return f"TRY_CAST({name} AS VARCHAR[]) for its arrays, or {text} for text"
    if "object" in shape.kinds:
        field = f"({name} ->> 'field')" if is_json else f"{name}.field"
        return f"TRY_CAST({field} AS DOUBLE) for a field's numbers, or {text} for text"
    return f"TRY_CAST({name} AS BOOLEAN) for its booleans, or {text} for text"


def _exact_type(shape: Shape) -> str | None:
    """A type that holds all of a column's numbers, if there is one."""
    if shape.bits <= DOUBLE_BITS:
        return "DOUBLE"
    if "number" not in shape.kinds:
        return "HUGEINT" if shape.bits <= 127 else "BIGNUM"
    return _decimal(shape)


def _decimal(shape: Shape) -> str | None:
    places = min(DECIMAL_DIGITS - len(str(2 ** min(shape.bits, 128))), DECIMAL_PLACES)
    return f"DECIMAL({DECIMAL_DIGITS}, {places})" if places > 0 else None

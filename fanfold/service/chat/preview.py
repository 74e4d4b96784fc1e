"""A value as a coordinator sees it: bounded, so that its size never reaches the prompt."""

from itertools import chain, islice
from typing import Any

from fanfold.values import encode

PREVIEW_BYTES = 4_000
SHAPE_CHARACTERS = 2_000
SAMPLED = 1_000
"""Items of an array that its shape is read from, evenly spread."""
FIELDS = 50

# Each is a limit on items, fields, characters and depth. They are tried in turn until one fits.
_CUTS = ((3, FIELDS, 1_500, 8), (3, FIELDS, 200, 6), (1, 25, 80, 4), (1, 12, 30, 2), (1, 5, 20, 1))
_SCALARS = {str: "string", bool: "boolean", int: "number", float: "number", type(None): "null"}


def fenced(value: Any) -> str:
    """JSON has no line break inside a string, so no value can close the fence."""
    return f"```json\n{encode(value).decode()}\n```"


def describe(shown: Any, input: Any) -> str:
    """`shown`, cut to size, and the shape of `${input}`, which is all or part of it."""
    told = f"${{input}} has the shape {shape_of(input)}"
    if len(encode(shown)) <= PREVIEW_BYTES:
        return f"{fenced(shown)}\n\n{told}"
    preview = cut(shown, PREVIEW_BYTES)
    return f"{fenced(preview)}\n\nThat is only the start of each array and long text. {told}"


def cut(value: Any, most_bytes: int) -> Any:
    """The value if it fits, and otherwise the start of each of its arrays and long texts."""
    cuts = chain([value], (_cut(value, *sizes) for sizes in _CUTS))
    return next((each for each in cuts if len(encode(each)) <= most_bytes), "…")


def shape_of(value: Any, length: int | None = None) -> str:
    """With a `length`, the value is only the start of an array."""
    outline = f"[{length} x {_shape(value, 7)}]" if length else _shape([value], 8)
    return outline if len(outline) <= SHAPE_CHARACTERS else f"{outline[:SHAPE_CHARACTERS]}…"


def _cut(value: Any, items: int, fields: int, characters: int, depth: int) -> Any:
    def inner(child: Any) -> Any:
        return _cut(child, items, fields, characters, depth - 1)

    match value:
        case str() if len(value) > characters:
            return f"{value[:characters]}…"
        case list() | dict() if not depth:
            return "…"
        case list():
            return [inner(item) for item in value[:items]]
        case dict():
            return {key[:100]: inner(child) for key, child in islice(value.items(), fields)}
    return value


def _shape(values: list[Any], depth: int) -> str:
    """What the values have in common, such as `[500 x {"url": string, "draft"?: boolean}]`."""
    if not depth:
        return "…"
    kinds = sorted({_SCALARS[type(value)] for value in values if type(value) in _SCALARS})
    if objects := [value for value in values if isinstance(value, dict)]:
        names = list(dict.fromkeys(name for each in objects for name in islice(each, FIELDS + 1)))
        fields = []
        for name in names[:FIELDS]:
            found = [each[name] for each in objects if name in each]
            optional = "?" if len(found) < len(objects) else ""
            fields.append(f"{encode(name[:100]).decode()}{optional}: {_shape(found, depth - 1)}")
        kinds.append("{" + ", ".join([*fields, *["…"] * (len(names) > FIELDS)]) + "}")
    if arrays := [value for value in values if isinstance(value, list)]:
        share = SAMPLED // len(arrays) + 1
        items = [item for each in arrays for item in each[:: len(each) // share + 1]]
        length = "-".join(map(str, sorted({min(map(len, arrays)), max(map(len, arrays))})))
        kinds.append(f"[{length} x {_shape(items, depth - 1)}]" if items else "[]")
    return " | ".join(kinds)

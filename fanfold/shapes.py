"""What is known of a JSON value beforehand, from a schema or from other values like it."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import reduce
from operator import or_
from typing import Any

SCHEMA_PARTS = 5_000
"""How many parts of one schema are read. A few `$ref`s can double its size at every level."""

_KINDS = {
    type(None): "null",
    bool: "boolean",
    int: "integer",
    float: "number",
    str: "string",
    list: "array",
    dict: "object",
}
_WIDENING = frozenset(
    {"$dynamicRef", "allOf", "if", "dependentSchemas"}
    | {"patternProperties", "unevaluatedProperties", "prefixItems"}
)
"""With any of these, a value may have more to it than `properties` and `items` tell."""


@dataclass(frozen=True, slots=True)
class Shape:
    kinds: frozenset[str] = frozenset()
    """JSON Schema's names for the types that the value may have."""
    fields: Mapping[str, "Shape"] = field(default_factory=dict)
    items: "Shape | None" = None
    choices: tuple[Any, ...] = ()
    """The only values that it may have, if a schema lists them."""
    open: bool = False
    """Whether the value may also be, or hold, something that is not described here."""
    bits: int = 0
    """The bit length of the largest integer that was seen."""
    elements: Sequence[Any] = field(default=(), compare=False, repr=False)
    """The array whose elements it describes, if it is of just one. A refusal can name a row."""

    def __or__(self, other: "Shape") -> "Shape":
        """The shape of a value that is one or the other."""
        if other == NOTHING or self == NOTHING:
            return other if self == NOTHING else self
        fields = dict(self.fields)
        for name, shape in other.fields.items():
            fields[name] = fields.get(name, NOTHING) | shape
        return Shape(
            self.kinds | other.kinds,
            fields,
            self.items | other.items if self.items and other.items else self.items or other.items,
            self.choices + other.choices if self.choices and other.choices else (),
            self.open or other.open,
            max(self.bits, other.bits),
        )

    @property
    def is_known(self) -> bool:
        """Whether its own kind and fields are. Those of its parts may not be."""
        return not self.open and bool(self.kinds - {"null"})

    @property
    def is_certain(self) -> bool:
        """Whether no part of it is open."""
        return not any(part.open for part in self.parts())

    def parts(self) -> Iterator["Shape"]:
        """Itself, and the shapes of its fields and elements at any depth."""
        yield self
        for part in [*self.fields.values(), *([self.items] if self.items else [])]:
            yield from part.parts()

    def step(self, name: str) -> "Shape | None":
        """The shape of a field or a position, or None if there can be no such thing."""
        if name in self.fields:
            return self.fields[name]
        if self.items and name.isdecimal():
            return self.items
        return None if self.is_known else UNKNOWN

    def paths(self) -> Iterator[tuple[str, ...]]:
        """The path to each of its fields, at any depth."""
        for name, shape in self.fields.items():
            yield (name,)
            yield from ((name, *path) for path in shape.paths())


NOTHING = Shape()
UNKNOWN = Shape(open=True)
TEXT = Shape(frozenset({"string"}))
INTEGER = Shape(frozenset({"integer"}))


def object_of(fields: Mapping[str, Shape]) -> Shape:
    return Shape(frozenset({"object"}), fields)


def array_of(items: Shape) -> Shape:
    return Shape(frozenset({"array"}), items=items)


def type_name(value: Any) -> str:
    """JSON Schema's name for the value's type."""
    return _KINDS.get(type(value), "object")


def of_values(values: Iterable[Any]) -> Shape:
    by_kind: dict[str, list[Any]] = defaultdict(list)
    for value in values:
        by_kind[_KINDS.get(type(value), "object")].append(value)
    columns = defaultdict(list)
    for each in by_kind.get("object", ()):
        for name, value in each.items():
            columns[name].append(value)
    arrays = by_kind.get("array", [])
    items = of_values(item for array in arrays for item in array) if arrays else None
    return Shape(
        frozenset(by_kind),
        {name: of_values(column) for name, column in columns.items()},
        replace(items, elements=arrays[0]) if items and len(arrays) == 1 else items,
        bits=max(map(abs, by_kind.get("integer", [0]))).bit_length(),
    )


def of_schema(root: Mapping[str, Any]) -> Shape:
    """JSON Schema admits other fields by default, but a model that is shown one gives none."""
    parts = iter(range(SCHEMA_PARTS, 0, -1))

    def read(schema: Any, inside: tuple[str, ...]) -> Shape:
        if not (isinstance(schema, dict) and next(parts, 0)) or _WIDENING & schema.keys():
            return UNKNOWN
        if isinstance(target := schema.get("$ref"), str):
            holder, _, name = target.removeprefix("#/").partition("/")
            defined = root.get(holder)
            known = isinstance(defined, dict) and target not in inside and len(inside) < 10
            options = [defined.get(name)] if known and defined else [None]
            inside = (*inside, target)
        else:
            options = [*schema.get("anyOf", ()), *schema.get("oneOf", ())]
        own = read_own(schema, inside)
        if options and own == UNKNOWN:
            own = NOTHING
        return reduce(or_, (read(option, inside) for option in options), own)

    def read_own(schema: dict[str, Any], inside: tuple[str, ...]) -> Shape:
        if choices := [schema["const"]] if "const" in schema else schema.get("enum"):
            return replace(of_values(choices), choices=tuple(choices))
        named = schema.get("type", [])
        kinds = {named} if isinstance(named, str) else set(named)
        fields = {name: read(each, inside) for name, each in schema.get("properties", {}).items()}
        kinds = kinds or {"object" if fields else "array" if "items" in schema else ""} - {""}
        required = schema.get("required")
        fields |= (
            {n: UNKNOWN for n in required if n not in fields} if type(required) is list else {}
        )
        free = "object" in kinds and (
            not schema.get("properties") or schema.get("additionalProperties")
        )
        items = read(schema.get("items"), inside) if "array" in kinds else None
        return Shape(frozenset(kinds), fields, items, open=bool(free or not kinds))

    return read(root, ())

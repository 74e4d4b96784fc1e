"""What a JSON Schema says of a value through its `$ref`s and branches. It must be a valid one."""

from collections.abc import Iterator, Sequence
from functools import reduce
from itertools import count
from typing import Any, TypeVar

from fanfold import limits, shapes
from fanfold.policy.plan import Schema
from fanfold.policy.portable import with_named_refs
from fanfold.values import key_of

T = TypeVar("T")
Path = tuple[str, ...]

_REFS = ("$ref", "$dynamicRef")
_BRANCHES = ("allOf", "anyOf", "oneOf", "then", "else")
_MEMBERS = (
    *("items", "prefixItems", "additionalItems", "unevaluatedItems", "contains"),
    *("additionalProperties", "unevaluatedProperties"),
)
"""These describe values that have no name of their own."""


class TooManyParts(Exception):
    """A few `$ref`s can double a schema's size at every level."""


class Parts:
    """The schemas within `root` that describe one value: by default, the whole value."""

    def __init__(self, root: Schema, starts: Sequence[Any] | None = None) -> None:
        self._root = root
        found: dict[int, Schema] = {}
        pending = [root] if starts is None else list(starts)
        for each in pending:
            if isinstance(each, list):
                pending += each
            elif isinstance(each, dict) and id(each) not in found:
                found[id(each)] = each
                pending += (_target(root, ref) for key in _REFS if (ref := _get(each, key, str)))
                pending += (each.get(key) for key in _BRANCHES)
                pending += _get(each, "dependentSchemas", dict).values()
        self._ids, self._all = frozenset(found), list(found.values())

    @property
    def kinds(self) -> set[str]:
        """The types that it names, other than null."""
        named = (_get(part, "type", list) or [part.get("type")] for part in self._all)
        kinds = {kind for each in named for kind in each if isinstance(kind, str)}
        listed = shapes.of_values(value for part in self._all for value in _listed(part))
        return (kinds | listed.kinds) - {"null"}

    @property
    def names(self) -> list[str]:
        """The fields that it describes or requires."""
        lists = ([*_get(each, "properties", dict), *_required(each)] for each in self._all)
        return list(dict.fromkeys(name for each in lists for name in each))

    def field(self, name: str) -> "Parts":
        return Parts(self._root, [_get(each, "properties", dict).get(name) for each in self._all])

    def choices(self) -> list[Path]:
        """Where the value holds one of a few listed values. Raises TooManyParts.

        A choice within an array, or under a key that is not fixed, is given as its container.
        """
        visits = count()

        def search(parts: Parts, path: Path, inside: list[frozenset[int]]) -> Iterator[Path]:
            if not parts._all or parts._ids in inside:
                return
            if next(visits) > shapes.SCHEMA_PARTS or len(inside) > limits.DEPTH:
                raise TooManyParts
            inside = [*inside, parts._ids]
            members = Parts(self._root, [part.get(key) for part in parts._all for key in _MEMBERS])
            if parts._is_choice or any(True for _ in search(members, path, inside)):
                yield path
            for name in parts.names:
                yield from search(parts.field(name), (*path, name), inside)

        return list(search(self, (), []))

    def labels(self) -> dict[Path, list[Any]]:
        """The choices that hold nothing else, with their values. A list of such has none."""
        found = {}
        for path in self.choices():
            parts = reduce(Parts.field, path, self)
            members = Parts(self._root, [part.get("items") for part in parts._all])
            if parts._is_choice:
                listed = [value for part in parts._all for value in _listed(part)]
                is_nullable = any("null" in str(part.get("type")) for part in parts._all)
                found[path] = (listed or [True, False]) + [None] * is_nullable
            elif members._is_choice:
                found[path] = []
        return found

    @property
    def _is_choice(self) -> bool:
        values = {key_of(value) for part in self._all for value in _listed(part)}
        is_one_boolean = values in ({b"true"}, {b"false"})
        return len(values) > 1 or ("boolean" in self.kinds and not is_one_boolean)


def with_boolean(schema: Schema, name: str) -> Schema:
    """A copy of an object's schema that also requires this boolean field, as its first."""
    root, is_new = with_named_refs(schema), name not in Parts(schema).names
    visits = count()

    def admitting(part: Any, followed: Path) -> Any:
        """Each branch must admit the field, because any of them may forbid unknown ones."""
        if isinstance(part, list):
            return [admitting(each, followed) for each in part]
        if not isinstance(part, dict) or next(visits) > shapes.SCHEMA_PARTS:
            return part
        # A definition may serve nested values too, so it is copied and not changed.
        if (ref := _get(part, "$ref", str)) and ref not in followed:
            return admitting(_inlined(part, _target(root, ref)), (*followed, ref))
        part = part | {key: admitting(part[key], followed) for key in _BRANCHES if key in part}
        if is_new:
            part |= {
                key: part[key] + 1 for key in ("minProperties", "maxProperties") if key in part
            }
            if "propertyNames" in part:
                part["propertyNames"] = {"anyOf": [{"const": name}, part["propertyNames"]]}
        return part | {"properties": {name: {}} | _get(part, "properties", dict)}

    copy = admitting(root, ())
    # Only its labels are kept: with a `default`, a form would answer for the person.
    own = copy["properties"][name] if isinstance(copy["properties"][name], dict) else {}
    labels = {key: own[key] for key in ("title", "description") if key in own}
    copy["properties"][name] = {"type": "boolean", **labels}
    required = list(dict.fromkeys([name, *_required(copy)]))
    return {**copy, "type": "object", "required": required}


def _inlined(part: Schema, target: Any) -> Schema:
    """`part`, with what its `$ref` leads to in the place of that."""
    rest = {key: value for key, value in part.items() if key != "$ref"}
    if isinstance(target, dict):
        target = {key: value for key, value in target.items() if key not in ("$id", "$anchor")}
        if (rest.keys() & target.keys()) <= {"type", "title", "description"}:
            return {**target, **rest}
    return rest | {"allOf": [*rest.get("allOf", ()), target]}


def _listed(part: Schema) -> list[Any]:
    return [part["const"]] if "const" in part else _get(part, "enum", list)


def _required(part: Schema) -> list[str]:
    return [name for name in _get(part, "required", list) if isinstance(name, str)]


def _get(part: Schema, keyword: str, kind: type[T]) -> T:
    """A keyword that the schema's draft does not know may hold anything."""
    return value if isinstance(value := part.get(keyword), kind) else kind()


def _target(root: Schema, ref: str) -> Any:
    from referencing import Registry
    from referencing.jsonschema import DRAFT202012, specification_with

    draft = specification_with(root.get("$schema", ""), default=DRAFT202012)
    return Registry().resolver_with_root(draft.create_resource(root)).lookup(ref).contents

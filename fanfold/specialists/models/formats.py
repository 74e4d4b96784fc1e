"""A schema in the form that a provider can enforce. Every value that fitted it still does.

A rule that the provider lacks is told to the model in words, and our own check still applies it.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from fanfold.policy.plan import Schema
from fanfold.policy.portable import rewrite
from fanfold.values import as_text, objects_in

_STRUCTURE = {
    *("type", "title", "description", "enum", "anyOf", "$ref", "$defs"),
    *("properties", "required", "additionalProperties", "items"),
}
_BOUNDS = {"minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"}
_RULES = {*_BOUNDS, "minItems", "maxItems", "uniqueItems", "minLength", "maxLength"}
_RULES |= {"pattern", "format", "default", "examples"}
_REMARKS = {"$schema", "$id", "$comment"}
_TYPES = {str: "string", bool: "boolean", int: "integer", float: "number", type(None): "null"}
_FORMATS = ("date-time", "time", "date", "duration", "email", "hostname", "ipv4", "ipv6", "uuid")


@dataclass(frozen=True, eq=False)
class Dialect:
    rules: Mapping[str, tuple[Any, ...] | None]
    """The rules that it enforces, each with the values that it takes if it does not take all."""
    has_optional_fields: bool
    enum_values: float


OPENAI = Dialect(
    dict.fromkeys([*_BOUNDS, "minItems", "maxItems", "pattern"]) | {"format": _FORMATS},
    has_optional_fields=False,
    enum_values=1_000,
)
ANTHROPIC = Dialect(
    {"minItems": (0, 1), "pattern": None, "format": (*_FORMATS, "uri")},
    has_optional_fields=True,
    enum_values=float("inf"),
)


def enforceable(schema: Schema, dialect: Dialect) -> Schema | None:
    """None if enforcing it would forbid a value that it allows, such as an unlisted field."""
    plain: Schema = rewrite(schema, lambda node: _in_dialect(node, dialect))
    enums = (each["enum"] for each in objects_in(plain) if isinstance(each.get("enum"), list))
    return (
        plain
        if _is_closed(plain, dialect) and sum(map(len, enums)) <= dialect.enum_values
        else None
    )


def _in_dialect(node: Schema, dialect: Dialect) -> Schema:
    node = {name: value for name, value in node.items() if name not in _REMARKS}
    if "const" in node:
        node["enum"] = [node.pop("const")]
    kinds = list(dict.fromkeys(_TYPES.get(type(value)) for value in node.get("enum", ())))
    if "type" not in node and kinds and None not in kinds:
        node["type"] = kinds if len(kinds) > 1 else kinds[0]

    def is_lacking(name: str) -> bool:
        taken = dialect.rules.get(name, ())
        return name in _RULES and taken is not None and node[name] not in taken

    if told := {name: node.pop(name) for name in list(filter(is_lacking, node))}:
        node["description"] = f"{node.get('description', '')} {as_text(told)}".strip()
    return node


def _is_closed(node: Any, dialect: Dialect) -> bool:
    if not isinstance(node, dict) or not node.keys() <= _STRUCTURE | dialect.rules.keys():
        return False
    properties, kind = node.get("properties", {}), str(node.get("type", ""))
    all_required = dialect.has_optional_fields or set(node.get("required", ())) == set(properties)
    if "object" in kind and not (node.get("additionalProperties") is False and all_required):
        return False
    children = [*properties.values(), *node.get("$defs", {}).values(), *node.get("anyOf", ())]
    if "array" in kind:
        children.append(node.get("items"))
    is_typed = bool(node.keys() & {"type", "anyOf", "$ref"})
    return is_typed and all(_is_closed(child, dialect) for child in children)

"""A request's schema as an elicitation form, which holds only flat fields, and back."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from fanfold.policy.plan import Schema
from fanfold.values import as_text, decode

_WHOLE = "response"
_REFUSE = "refuse_approval"
_REFUSE_FIELD = {
    "type": "boolean",
    "title": "Refuse",
    "description": "Stop the run here. Any other answer may let it go on.",
    "default": False,
}
_LABELS = ("title", "description", "default")
_KEYWORDS = {
    "string": ("enum", "enumNames", "oneOf", "minLength", "maxLength"),
    "number": ("minimum", "maximum"),
    "integer": ("minimum", "maximum"),
    "boolean": (),
    "array": ("minItems", "maxItems"),
}


def form_of(schema: Schema, *, refusable: bool) -> Schema:
    form = _form(schema)
    if refusable:
        form["properties"].setdefault(_REFUSE, _REFUSE_FIELD)
    return form


def _form(schema: Schema) -> Schema:
    if fields := _fields(schema):
        return {"type": "object", "properties": fields, "required": schema.get("required", [])}
    as_json = {"type": "string", "description": f"JSON that fits {as_text(schema)}"}
    whole = _field(schema, schema) or as_json
    return {"type": "object", "properties": {_WHOLE: whole}, "required": [_WHOLE]}


def answer_of(schema: Schema, filled: Mapping[str, Any]) -> Any:
    """The answer has yet to be checked, because a form says less than its schema does."""
    if filled.get(_REFUSE) is True:
        return False
    if _fields(schema):
        return {key: value for key, value in filled.items() if value is not None and key != _REFUSE}
    given = filled.get(_WHOLE)
    if isinstance(given, str) and not _field(schema, schema):
        with suppress(ValueError):
            return decode(given)
    return given


def _fields(schema: Schema) -> dict[str, Schema]:
    """Empty unless it is an object, and a form can show each of its properties."""
    properties = schema.get("properties", {})
    fields = {name: field for name, each in properties.items() if (field := _field(each, schema))}
    return fields if fields.keys() >= {*properties, *schema.get("required", ())} else {}


def _field(schema: Any, root: Schema) -> Schema | None:
    if not isinstance(schema, dict):
        return None
    schema = _resolved(schema, root)
    words = "enum" in schema and all(isinstance(each, str) for each in schema["enum"])
    kind = "string" if words or _titled(schema.get("oneOf")) else schema.get("type")
    if not isinstance(kind, str) or kind not in _KEYWORDS:
        return None
    if "oneOf" in schema and not _titled(schema["oneOf"]):
        return None
    kept = (key for key in (*_LABELS, *_KEYWORDS[kind]) if schema.get(key) is not None)
    field = {"type": kind} | {key: schema[key] for key in kept}
    if kind != "array":
        return field
    # The only array that a form can show is a choice of several words.
    items = schema.get("items")
    if isinstance(items, dict) and _titled(items.get("anyOf")):
        return field | {"items": {"anyOf": items["anyOf"]}}
    options = isinstance(items, dict) and _resolved(items, root).get("enum")
    if options and all(isinstance(each, str) for each in options):
        return field | {"items": {"type": "string", "enum": options}}
    return None


def _resolved(schema: Schema, root: Schema) -> Schema:
    """Without the wrapping that pydantic gives an optional value, and an enum."""
    choices = [each for each in schema.get("anyOf", ()) if each != {"type": "null"}]
    if len(choices) == 1 and isinstance(choices[0], dict):
        schema = choices[0] | schema
    target = root.get("$defs", {}).get(schema.get("$ref", "").removeprefix("#/$defs/"))
    return target | schema if isinstance(target, dict) else schema


def _titled(options: Any) -> bool:
    return bool(options) and all(
        isinstance(each, dict) and isinstance(each.get("const"), str) and "title" in each
        for each in options
    )

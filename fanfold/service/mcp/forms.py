"""A request's schema as an elicitation form, which holds only flat fields, and back."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from fanfold.policy.approvals import APPROVED, refuses
from fanfold.policy.plan import Schema
from fanfold.values import as_text, decode

_WHOLE = "response"
_REFUSE = "refuse_approval"
_REFUSE_FIELD = {
    "type": "boolean",
    "title": "Refuse",
    "description": "Stop the run here. After any other answer, the plan decides what runs.",
    "default": False,
}
_APPROVED_FIELD = {
    "type": "boolean",
    "title": "Approve",
    "description": "Yes approves, and no refuses.",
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
    """A `refusable` request takes `false` as a no, whatever its schema."""
    if fields := _fields(schema):
        required = schema.get("required", [])
    else:
        fields, required = {_WHOLE: _field(schema, schema) or _as_json(schema)}, [_WHOLE]
    if refusable:
        # A client would make the person fill these in even to refuse.
        fields |= {name: _needed(fields[name]) for name in required}
        required = []
    if _asks_approval(schema):
        fields = {APPROVED: {}} | fields | {APPROVED: _APPROVED_FIELD}
        required = list(dict.fromkeys([APPROVED, *required]))
    elif refusable:
        fields[_REFUSE] = _REFUSE_FIELD
    return {"type": "object", "properties": fields, "required": required}


def answer_of(schema: Schema, filled: Mapping[str, Any], *, refusable: bool) -> Any:
    """The answer has yet to be checked, because a form says less than its schema does."""
    entered = {name: value for name, value in filled.items() if value is not None}
    if refusable and entered.pop(_REFUSE, False) is not False:
        return False
    if _fields(schema):
        return entered
    whole = entered.get(_WHOLE)
    if isinstance(whole, str) and not _field(schema, schema):
        with suppress(ValueError):
            whole = decode(whole)
    # A no stands, whether it is in the JSON or beside it.
    if not _asks_approval(schema) or refuses(whole):
        return whole
    verdict = {APPROVED: entered.get(APPROVED)}
    if isinstance(whole, dict):
        return whole | verdict
    return whole if whole and not refuses(verdict) else verdict


def _asks_approval(schema: Schema) -> bool:
    field = _field(schema.get("properties", {}).get(APPROVED), schema)
    return field is not None and field["type"] == "boolean"


def _as_json(schema: Schema) -> Schema:
    return {"type": "string", "description": f"JSON that fits {as_text(schema)}"}


def _needed(field: Schema) -> Schema:
    description = f"Needed unless you refuse. {field.get('description', '')}"
    return field | {"description": description.strip()}


def _fields(schema: Schema) -> dict[str, Schema]:
    """Empty unless it is an object, and a form can show each of its properties."""
    properties = schema.get("properties", {})
    # Its other fields are then described in its branches, or not at all.
    if properties.keys() == {APPROVED} and schema.get("additionalProperties") is not False:
        return {}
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

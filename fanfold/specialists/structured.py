"""Replies under a JSON Schema. The provider is asked to comply; the check is always ours."""

import re
from typing import Any

from fanfold.codes import Code
from fanfold.errors import Problem
from fanfold.policy.plan import Schema
from fanfold.policy.schemas import mismatches
from fanfold.values import as_text, decode, too_deep

_FENCED = re.compile(r"```(?:json)?\s*\n(.*)```", re.DOTALL | re.IGNORECASE)
_STRICT_KEYWORDS = {
    *("type", "title", "description", "enum", "const", "anyOf", "$ref", "$defs"),
    *("properties", "required", "additionalProperties", "items", "minItems", "maxItems"),
    *("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf", "pattern"),
}


def instruction(schema: Schema) -> str:
    return f"Your final reply must be only JSON that matches this schema:\n{as_text(schema)}"


def response_format(schema: Schema) -> dict[str, Any] | None:
    if schema.get("type") != "object":
        return None
    envelope = {"name": "response", "schema": schema, "strict": _is_strict(schema)}
    return {"type": "json_schema", "json_schema": envelope}


def _is_strict(schema: Any) -> bool:
    """Whether OpenAI's strict mode takes it as it is. Changing it would change its meaning."""
    if not isinstance(schema, dict) or not schema.keys() <= _STRICT_KEYWORDS:
        return False
    properties, kind = schema.get("properties", {}), str(schema.get("type", ""))
    closed = schema.get("additionalProperties") is False
    if "object" in kind and not (closed and set(schema.get("required", ())) == set(properties)):
        return False
    children = [*properties.values(), *schema.get("$defs", {}).values(), *schema.get("anyOf", ())]
    if "array" in kind:
        children.append(schema.get("items"))
    return bool(schema.keys() & {"type", "anyOf", "$ref"}) and all(map(_is_strict, children))


def parse(text: str, schema: Schema) -> tuple[Any, list[Problem]]:
    fenced = _FENCED.fullmatch(text.strip())
    try:
        data = decode(fenced[1] if fenced else text)
    except (ValueError, RecursionError) as error:
        return None, [Problem(Code.OUTPUT_INVALID, "reply", f"is not JSON: {error}")]
    if too_deep(data):
        return None, [Problem(Code.OUTPUT_INVALID, "reply", "is nested too deeply")]
    return data, mismatches(data, schema, Code.OUTPUT_INVALID, "reply")


def correction(problems: list[Problem]) -> str:
    listed = "\n".join(f"- {problem.path}: {problem.message}" for problem in problems)
    return f"That reply does not match the schema:\n{listed}\nReply with only the corrected JSON."

"""Replies under a JSON Schema. The provider is asked to comply; the check is always ours."""

import json
import re
from collections.abc import Iterator
from typing import Any

from fanfold.codes import Code
from fanfold.errors import Problem
from fanfold.policy.plan import Schema
from fanfold.policy.schemas import IsQuote, mismatches
from fanfold.values import canonical, decode_leniently, encode, too_deep

_FENCED = re.compile(r"```(?:json)?\s*\n(.*?)\n?```", re.DOTALL | re.IGNORECASE)
_OPENING = re.compile(r"[{\[]")
_ASIDE = re.compile(r'[{\[][^{}\[\]"]*[}\]]')
"""Words in brackets, such as [see below]."""
_STRICT_KEYWORDS = {
    *("type", "title", "description", "enum", "const", "anyOf", "$ref", "$defs"),
    *("properties", "required", "additionalProperties", "items", "minItems", "maxItems"),
    *("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf", "pattern"),
}


def instruction(schema: Schema) -> str:
    # The fields keep their order, since a model that gives its reasons first answers better.
    return (
        f"Your final reply must be only JSON that matches this schema:\n{encode(schema).decode()}"
    )


def response_format(schema: Schema) -> dict[str, Any] | None:
    if schema.get("type") != "object":
        return None
    named = {"name": "response", "schema": schema, "strict": _is_strict(schema)}
    return {"type": "json_schema", "json_schema": named}


def _is_strict(schema: Any) -> bool:
    """Each API decides that anew, but stored replies are known by a format that says it so."""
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


def parse(text: str, schema: Schema, is_quote: IsQuote | None = None) -> tuple[Any, list[Problem]]:
    """The reply's JSON, which may stand among words or in a code fence, and what is wrong in it."""
    fenced = _FENCED.fullmatch(text.strip())
    try:
        found = [decode_leniently(fenced[1] if fenced else text)]
    except (ValueError, RecursionError) as error:
        if not (found := _embedded(text)):
            return None, [_problem(f"is not JSON: {error}")]
    if any(map(too_deep, found)):
        return None, [_problem("is nested too deeply")]
    checked = [(data, problems(data, schema, is_quote)) for data in found]
    fitting = {canonical(data): data for data, wrong in checked if not wrong}
    if len(fitting) > 1:
        # One may be a draft or an example, and only the model knows which.
        return None, [_problem("holds several JSON values")]
    return (next(iter(fitting.values())), []) if fitting else checked[-1]


def problems(data: Any, schema: Schema, is_quote: IsQuote | None = None) -> list[Problem]:
    return mismatches(data, schema, Code.OUTPUT_INVALID, "reply", is_quote)


def _embedded(text: str) -> list[Any]:
    """The objects and arrays that stand in a text, or else the values of its code fences."""
    try:
        pieces = list(_bracketed(text)) or _FENCED.findall(text)
        return [decode_leniently(piece) for piece in pieces]
    except (ValueError, RecursionError):
        return []


def _bracketed(text: str) -> Iterator[str]:
    """Raises ValueError at broken JSON, because a value inside that is only part of the answer."""
    decoder, end = json.JSONDecoder(), 0
    while opening := _OPENING.search(text, end):
        start = opening.start()
        try:
            end = decoder.raw_decode(text, start)[1]
        except ValueError:
            if not (aside := _ASIDE.match(text, start)):
                raise
            end = aside.end()
        else:
            if not _is_in_a_sentence(text, start, end):
                yield text[start:end]


def _is_in_a_sentence(text: str, start: int, end: int) -> bool:
    """An array amid words is more likely a citation, such as [1], than the answer."""
    before, after = text[text.rfind("\n", 0, start) + 1 : start], text[end:].partition("\n")[0]
    set_apart = before.rstrip(" `*")[-1:] in ("", ":") and not after.strip(" `*.\r")
    return text[start] == "[" and not set_apart


def _problem(message: str) -> Problem:
    return Problem(Code.OUTPUT_INVALID, "reply", message)


def correction(problems: list[Problem]) -> str:
    listed = "\n".join(f"- {problem.path}: {problem.message}" for problem in problems)
    return f"That reply does not match the schema:\n{listed}\nReply with only the corrected JSON."

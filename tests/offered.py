"""The rules that OpenAI, Anthropic, Gemini and VS Code hold a tool's definition to."""

import re

from jsonschema import Draft7Validator, Draft202012Validator
from referencing.jsonschema import DRAFT202012

NOT_AT_TOP = {"oneOf", "anyOf", "allOf", "enum", "not", "if", "then", "else"}


def _schemas(schema):
    if isinstance(schema, dict):
        yield schema
        for inner in DRAFT202012.subresources_of(schema):
            yield from _schemas(inner)


def broken_rules(name, description, schema):
    broken = [
        f"{draft.__name__}: {error.message}"
        for draft in (Draft7Validator, Draft202012Validator)
        for error in draft(draft.META_SCHEMA).iter_errors(schema)
    ]
    if not re.fullmatch(r"[\w-]{1,64}", name, re.ASCII) or not description:
        broken.append("a bad name, or no description")
    if schema.get("type") != "object" or "properties" not in schema or NOT_AT_TOP & schema.keys():
        broken.append("the top is not a plain object")
    for key in schema.get("properties", ()):
        if not re.fullmatch(r"[\w.-]{1,64}", key, re.ASCII):
            broken.append(f"a bad name of an argument: {key}")
    for each in _schemas(schema):
        kind = each.get("type", ())
        if "array" in kind and not isinstance(each.get("items"), dict):
            broken.append(f"an array without items: {each}")
        if "object" in kind and set(each.get("required", ())) - set(each.get("properties", ())):
            broken.append(f"a required name without a property: {each}")
    return broken

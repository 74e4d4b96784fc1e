"""A tool's schema in the form that models' APIs and MCP clients take.

One schema that breaks a rule makes them refuse the whole list of tools. The rules:

- Every array has `items`, and that is one schema (OpenAI, VS Code, Gemini).
- The top is an object with `properties`, and without `anyOf` or the like (OpenAI, Anthropic).
- A required name is among the `properties` (Gemini; VS Code drops the requirement).
- The schema is valid in both draft 7 (VS Code) and draft 2020-12 (Anthropic).
"""

import re
from collections.abc import Callable, Iterator
from typing import Any
from urllib.parse import unquote

from fanfold.policy.plan import Schema
from fanfold.values import as_text

ROOT_KEYS = ("$schema", "$id", "$defs", "definitions")
"""A `$ref` starts from the root, so these stay there when the rest of a schema moves."""

_SAME_VALUE = ("allOf", "anyOf", "oneOf", "if", "then", "else")
_HOLD_SCHEMAS = (
    *(*_SAME_VALUE, "not", "additionalProperties", "unevaluatedProperties", "propertyNames"),
    *("items", "prefixItems", "additionalItems", "unevaluatedItems", "contains"),
)
_NAME_SCHEMAS = (
    *("properties", "patternProperties", "dependentSchemas", "dependencies"),
    *("$defs", "definitions"),
)
# What `unevaluatedProperties` refuses depends on the others, so it leaves the top with them.
_NOT_AT_TOP = (*_SAME_VALUE, "not", "enum", "const", "$ref", "unevaluatedProperties")
_KEPT_BESIDE_REF = ("$ref", "description", "$defs", "definitions")


def portable(schema: Schema) -> Schema:
    """A copy that follows the rules. It is for offering: check arguments against the original.

    It accepts the same arguments, but for rules that may not stand at the top, which are told in
    its description, and for an `unevaluatedItems`, which an added `items` overrides.
    """
    copy = with_named_refs(schema)
    if "/draft-0" in str(copy.pop("$schema", "")):
        copy = rewrite(copy, _from_old_draft)
    if told := {key: copy[key] for key in _NOT_AT_TOP if key in copy}:
        named: Schema = {name: {} for name in _property_names(copy, copy, set())}
        copy = {key: value for key, value in copy.items() if key not in told}
        copy["properties"] = named | copy.get("properties", {})
        rule = f"The arguments must also fit {as_text(told)}"
        copy["description"] = f"{copy.get('description', '')} {rule}".strip()
    complete: Schema = rewrite({"properties": {}} | copy | {"type": "object"}, _completed)
    return complete


def with_named_refs(schema: Schema) -> Schema:
    """A copy in which each `$ref` names a definition, so that its other parts can be moved."""
    names: dict[str, str] = {}
    added: Schema = {}

    def named(node: Schema) -> Schema:
        ref = str(node.get("$ref", ""))
        if re.fullmatch(r"#/(\$defs|definitions)/[^/]+", ref):
            return node
        if (target := _target(schema, ref)) is None:
            return node
        if ref not in names:
            names[ref] = f"fanfold_ref_{len(names)}"
            if target is schema:
                target = {key: schema[key] for key in schema if key not in ROOT_KEYS}
            added[names[ref]] = rewrite(target, named)
        return node | {"$ref": f"#/$defs/{names[ref]}"}

    copy: Schema = rewrite(schema, named)
    return copy | {"$defs": copy.get("$defs", {}) | added} if added else copy


def _target(root: Schema, ref: str) -> Any:
    """What a JSON Pointer leads to, or None."""
    if ref != "#" and not ref.startswith("#/"):
        return None
    found: Any = root
    for step in unquote(ref).split("/")[1:]:
        key = step.replace("~1", "/").replace("~0", "~")
        try:
            found = found[int(key) if isinstance(found, list) else key]
        except (LookupError, TypeError, ValueError):
            return None
    return found


def rewrite(node: Any, change: Callable[[Schema], Schema]) -> Any:
    """Change each schema, innermost first. A `default` or an `enum` is data, and is passed over."""
    if isinstance(node, list):
        return [rewrite(each, change) for each in node]
    if not isinstance(node, dict):
        return node
    copy = dict(node)
    for key, value in node.items():
        if key in _HOLD_SCHEMAS:
            copy[key] = rewrite(value, change)
        elif key in _NAME_SCHEMAS and isinstance(value, dict):
            copy[key] = {name: rewrite(each, change) for name, each in value.items()}
    return change(copy)


def _from_old_draft(node: Schema) -> Schema:
    """Say in draft 2020-12 what drafts 4 to 7 say another way."""
    if "$ref" in node:  # Those drafts ignore what stands beside it.
        return {key: value for key, value in node.items() if key in _KEPT_BESIDE_REF}
    if isinstance(node.get("items"), list):
        node["prefixItems"], node["items"] = node["items"], node.pop("additionalItems", {})
    for bound, flag in (("minimum", "exclusiveMinimum"), ("maximum", "exclusiveMaximum")):
        if isinstance(node.get(flag), bool) and node.pop(flag) and bound in node:
            node[flag] = node.pop(bound)
    for name, needs in node.pop("dependencies", {}).items():
        key = "dependentRequired" if isinstance(needs, list) else "dependentSchemas"
        node[key] = node.get(key, {}) | {name: needs}
    return node


def _completed(node: Schema) -> Schema:
    kinds = kind if isinstance(kind := node.get("type"), list) else [kind]
    if "array" in kinds and not isinstance(node.get("items"), dict):
        if node.get("items") is False:  # VS Code takes that for no `items`.
            most = len(node.get("prefixItems", ()))
            node["maxItems"] = min(most, node.get("maxItems", most))
        node["items"] = {}
    if "object" in kinds and (required := _required(node)):
        other = {} if "patternProperties" in node else node.get("additionalProperties", {})
        listed = node.get("properties", {})
        node["properties"] = listed | {name: other for name in required if name not in listed}
    return node


def _required(node: Schema) -> list[str]:
    """An MCP server's schema is not checked, and some write `required: true`."""
    return names if isinstance(names := node.get("required"), list) else []


def _property_names(node: Any, root: Schema, followed: set[str]) -> Iterator[str]:
    """The names that a schema mentions for its own value, in whichever branch."""
    if isinstance(node, list):
        for each in node:
            yield from _property_names(each, root, followed)
    elif isinstance(node, dict):
        yield from (*node.get("properties", ()), *_required(node))
        branches = [node.get(key) for key in _SAME_VALUE]
        if (ref := node.get("$ref")) and ref not in followed:
            followed.add(ref)
            branches.append(_target(root, ref))
        yield from _property_names(branches, root, followed)

"""Users' JSON Schemas. jsonschema is imported on first use: most runs have no schema."""

from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache
from typing import TYPE_CHECKING, Any

from fanfold import limits
from fanfold.errors import Problem
from fanfold.policy.plan import Schema
from fanfold.policy.portable import rewrite
from fanfold.values import decode, encode, objects_in, too_deep

if TYPE_CHECKING:
    from jsonschema import ValidationError

MOST_MISMATCHES = 20

IsQuote = Callable[[str], bool]
"""Whether a text may stand under `format: quote`. Without one, any may."""


def place(root: str, steps: Iterable[str | int]) -> str:
    return root + "".join(f"[{s}]" if isinstance(s, int) else f".{s!s:.100}" for s in steps)


def schema_problem(schema: object) -> str | None:
    """Why `schema` cannot be used, if it cannot."""
    if not isinstance(schema, dict):
        return "a JSON Schema must be an object"
    if too_deep(schema) or len(body := encode(schema)) > limits.SCHEMA_BYTES:
        return f"a schema has at most {limits.SCHEMA_BYTES:,} bytes and {limits.DEPTH} levels"
    if not isinstance(schema.get("$schema", ""), str):
        return "$schema must be a string"
    return _flaw(body)


@lru_cache(maxsize=64)
def _flaw(body: bytes) -> str | None:
    """This is cached: a plan's tasks often share a schema, and checking one is slow."""
    from jsonschema import SchemaError
    from referencing import Registry
    from referencing.exceptions import Unresolvable
    from referencing.jsonschema import DRAFT202012, specification_with

    from fanfold.policy.validators import dialect

    schema = decode(body)
    check = dialect(schema).check_schema
    try:
        check(schema)
    except SchemaError as error:
        return f"{place('schema', error.absolute_path)}: {error.message[:300]}"
    except (OverflowError, RecursionError):
        return "a pattern is too large; simplify it"
    draft = specification_with(schema.get("$schema", ""), default=DRAFT202012)
    resolver = Registry().resolver_with_root(draft.create_resource(schema))
    checked = {id(schema)}
    for target in (*_texts(schema, "$ref"), *_texts(schema, "$dynamicRef")):
        try:
            if id(found := resolver.lookup(target).contents) not in checked:
                checked.add(id(found))
                check(found)
        except (Unresolvable, SchemaError, ValueError, TypeError):
            return f"$ref {target[:100]!r} leads to no schema; refer only to its own $defs"
    return None


def with_labels(schema: Schema, labels: Callable[[str], Any]) -> Schema:
    """A copy with these labels for each `enum` that is a reference. None takes the `enum` out."""

    def filled(node: Schema) -> Schema:
        if not isinstance(enum := node.get("enum"), str):
            return node
        rest = {name: value for name, value in node.items() if name != "enum"}
        return rest if (found := labels(enum)) is None else node | {"enum": found}

    copy: Schema = rewrite(schema, filled)
    return copy


def with_any_labels(schema: Schema) -> Schema:
    """It stands in for the schema until its labels are known."""
    return with_labels(schema, lambda text: ["one", "another"] if "${" in text else text)


def excess(schemas: list[Schema | None]) -> str | None:
    """Why one plan's schemas would take too long to check, together."""
    if sum(map(len, set(map(encode, schemas)))) > limits.PLAN_SCHEMA_BYTES:
        return f"their schemas add up to over {limits.PLAN_SCHEMA_BYTES:,} bytes; share them"
    if len(set(_texts(schemas, "pattern"))) > limits.PLAN_PATTERNS:
        return f"their schemas have over {limits.PLAN_PATTERNS} different patterns; use fewer"
    return None


def slow_part(schema: Schema) -> str | None:
    """What a plan's schema may not hold, because a check of it might never end."""
    from fanfold.policy.validators import linear

    if any("patternProperties" in each for each in objects_in(schema)):
        return "write propertyNames and additionalProperties in place of patternProperties"
    if any(_texts(list(schema.values()), "$schema")):
        return "$schema belongs at the top only; remove the others"
    for pattern in _texts(schema, "pattern"):
        if not linear(pattern):
            return (
                f"simplify the pattern {pattern[:100]!r}: no lookaround, backreference, "
                "bare brace or large repeat count"
            )
    return None


def _texts(value: Any, keyword: str) -> Iterator[str]:
    return (text for each in objects_in(value) if isinstance(text := each.get(keyword), str))


def as_problem(error: "ValidationError", code: str, root: str) -> Problem:
    # The message opens by quoting the value, which may be huge; the reason is at its end.
    message = error.message if len(error.message) <= 300 else f"...{error.message[-300:]}"
    return Problem(code, place(root, error.absolute_path), message)


def mismatches(
    value: Any, schema: Schema, code: str, root: str, is_quote: IsQuote | None = None
) -> list[Problem]:
    from fanfold.policy.validators import Endless, errors

    try:
        found = errors(value, schema, MOST_MISMATCHES, is_quote)
        return [as_problem(error, code, root) for error in found]
    except (RecursionError, Endless):
        return [Problem(code, root, "its schema takes too many steps to check; simplify that")]

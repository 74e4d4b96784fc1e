"""jsonschema's validators, made to end soon: they run on the event loop, over a model's words."""

import re
from collections.abc import Callable, Hashable, Iterator
from contextvars import ContextVar
from functools import cache, lru_cache
from itertools import islice
from typing import Any

from jsonschema import Draft202012Validator, ValidationError, validators
from jsonschema.protocols import Validator
from pydantic_core import SchemaError, SchemaValidator, core_schema
from referencing import Registry

from fanfold.policy.plan import Schema
from fanfold.policy.schemas import IsQuote
from fanfold.values import decode, encode

STEPS = 50_000
STEPS_PER_BYTE = 10
"""The most keywords that one check applies. A few `$ref`s can double the work at every level."""
CHOICES_PER_STEP = 50

Keyword = Callable[[Any, Any, Any, Any], Any]

_steps: ContextVar[Iterator[int]] = ContextVar("steps")
_is_quote: ContextVar[IsQuote | None] = ContextVar("is_quote")


class Endless(Exception):
    """A check has used up its steps."""


def dialect(schema: Schema) -> type[Validator]:
    return validators.validator_for(schema, Draft202012Validator)


def plain(schema: Schema) -> Validator:
    # The default registry fetches a `$ref` from the network, and a model may have written it.
    return dialect(schema)(schema, registry=Registry())


def errors(
    value: Any, schema: Schema, most: int, is_quote: IsQuote | None
) -> list[ValidationError]:
    _is_quote.set(is_quote)
    _steps.set(iter(range(STEPS + STEPS_PER_BYTE * len(encode(value)), 0, -1)))
    return list(islice(_validator(encode(schema)).iter_errors(value), most))


@lru_cache(maxsize=64)  # Every item of a map has the same schema.
def _validator(body: bytes) -> Any:
    # A `$ref` to a root that names its dialect would go back to the plain validator.
    kind = dialect(schema := decode(body))
    schema.pop("$schema", None)
    return _bounded(kind)(schema, registry=Registry())


@lru_cache(maxsize=64)
def linear(pattern: str) -> Callable[[str], bool] | None:
    """A search that never backtracks, if the pattern allows one. It is pydantic's, in Rust."""
    try:
        return SchemaValidator(core_schema.str_schema(pattern=pattern)).isinstance_python
    except SchemaError:
        return None


@cache
def _bounded(kind: Any) -> Any:
    own = {"enum": _enum, "format": _format, "pattern": _pattern, "uniqueItems": _unique_items}
    keywords = kind.VALIDATORS | own
    counted = {name: _counted(keyword) for name, keyword in keywords.items()}
    return validators.extend(kind, counted)  # type: ignore[no-untyped-call]


def _counted(keyword: Keyword) -> Keyword:
    def apply(validator: Any, rule: Any, value: Any, schema: Any) -> Any:
        # A long `enum` is as much work as many short keywords.
        extra = len(rule) // CHOICES_PER_STEP if isinstance(rule, list) else 0
        if not next(islice(_steps.get(), extra, None), 0):
            raise Endless
        return keyword(validator, rule, value, schema)

    return apply


def _enum(validator: Any, listed: list[Any], value: Any, schema: Any) -> Iterator[ValidationError]:
    # jsonschema compares in Python, to tell true from 1. Text needs no such care.
    if not (isinstance(value, str) and value in listed):
        yield from Draft202012Validator.VALIDATORS["enum"](validator, listed, value, schema)


def _format(_: Any, format: Any, value: Any, __: Any) -> Iterator[ValidationError]:
    is_quote = _is_quote.get()
    if format == "quote" and is_quote and isinstance(value, str) and not is_quote(value):
        yield ValidationError(f"{value!r} is not in the task or a tool's result; copy it exactly")


def _pattern(_: Any, pattern: str, value: Any, __: Any) -> Iterator[ValidationError]:
    # Only an app's own schemas get this far with a pattern that needs backtracking.
    if isinstance(value, str) and not (linear(pattern) or re.compile(pattern).search)(value):
        yield ValidationError(f"{value!r} does not match {pattern!r}")


def _unique_items(_: Any, wanted: bool, value: Any, __: Any) -> Iterator[ValidationError]:
    # jsonschema compares every pair of objects.
    if wanted and isinstance(value, list) and len(set(map(_hashable, value))) < len(value):
        yield ValidationError("has non-unique elements")


def _hashable(value: Any) -> Hashable:
    if isinstance(value, dict):
        return frozenset((key, _hashable(child)) for key, child in value.items())
    if isinstance(value, list):
        return tuple(map(_hashable, value))
    return (bool, value) if isinstance(value, bool) else value

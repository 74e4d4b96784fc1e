"""An `enum` whose labels come from the input or from a result."""

from collections.abc import Mapping
from typing import Any

from fanfold import limits
from fanfold.codes import Code
from fanfold.errors import Failure
from fanfold.policy.plan import Schema
from fanfold.policy.portable import rewrite
from fanfold.policy.schemas import schema_problem, with_labels
from fanfold.policy.templates import kind_of, with_leaves
from fanfold.values import as_text, key_of


def usable_labels(reference: str, value: Any) -> list[Any]:
    """Each label once. Raises Failure unless `value` is a list of them."""
    if not isinstance(value, list):
        fault = f"is {kind_of(value)}"
    elif any(isinstance(each, dict | list) for each in value):
        fault = "holds objects or arrays"
    elif 0 < len(labels := list({key_of(each): each for each in value}.values())) <= limits.LABELS:
        return labels
    else:
        fault = f"has {len(labels):,} labels"
    message = f"{reference} {fault}, and an enum takes 1 to {limits.LABELS:,} plain values"
    raise Failure(Code.LABELS_INVALID, message)


def filled_schema(written: Schema, labels: Mapping[str, list[Any]]) -> Schema:
    """The labels go in last, so that they are not scanned for escapes."""
    plain = with_leaves(written, lambda v: v.replace("$${", "${") if isinstance(v, str) else v)
    schema = with_labels(plain, labels.get)
    if labels and (reason := schema_problem(schema)):
        raise Failure(Code.LABELS_INVALID, f"with its labels, {reason}")
    return rewrite(schema, _with_fitting_labels) if labels else schema


def _with_fitting_labels(node: Schema) -> Schema:
    from fanfold.policy.validators import plain

    kind, labels = node.get("type"), node.get("enum")
    if kind and labels and not any(map(plain({"type": kind}).is_valid, labels)):
        message = f"no label is of the type {as_text(kind)}; change or remove the type"
        raise Failure(Code.LABELS_INVALID, message)
    return node

"""Finds in a query's plan where DuckDB would change a value's type or rank unasked.

The plan is that of `json_serialize_plan`. Each of its expressions has a type, and each conversion
is a cast. Those that the SQL asks for have been made TRY_CASTs, so all others are DuckDB's own.
"""

import re
from collections import Counter
from collections.abc import Iterator
from typing import Any, Literal, NamedTuple

from fanfold.data.queries.messages import Hazard
from fanfold.values import objects_in

Node = dict[str, Any]

_MIXED = {"VARIANT", "JSON"}
_LONG = {"BIGINT", "HUGEINT", "BIGNUM"}
_INTEGERS = _LONG | {"TINYINT", "SMALLINT", "INTEGER"}
_INTEGERS |= {f"U{name}" for name in _INTEGERS}
_FLOATS = {"FLOAT", "DOUBLE"}
_NUMBERS = _INTEGERS | _FLOATS | {"DECIMAL"}
_TEXTS = {"VARCHAR", "JSON"}
_HOLDS_TEXT = _TEXTS | {"VARIANT", "BLOB", "BIT", "ENUM"}
_EQUAL_WHEN_MIXED = {
    "JSON": _INTEGERS | {"BOOLEAN", "NULL", "VARIANT"},
    "VARIANT": _INTEGERS | {"BOOLEAN", "NULL", "VARCHAR"},
}
"""Not fractions, since a variant's 2.5 is a double and equals no decimal. JSON parses a text."""
_EQUAL_TAGS = {*range(13), 16, 29, 30, 31}
"""The same, as a variant tags them: null, booleans and integers; text; object, array and BIGNUM."""
_REFERENCES = ("BOUND_REF", "BOUND_COLUMN_REF")
_SET_OPERATIONS = {f"LOGICAL_{name}" for name in ("UNION", "EXCEPT", "INTERSECT", "RECURSIVE_CTE")}

# What neither of these names is taken to order its arguments, so that a gap is a refusal.
_CARRYING = re.compile(
    r"""OPERATOR_(CAST|COALESCE|IS_NULL|IS_NOT_NULL|TRY) | CASE_EXPR | BOUND_UNNEST | LAMBDA
    | (WINDOW_)?(LEAD|LAG|(FIRST|LAST|NTH)_VALUE)
    | count | first | last | any_value | arbitrary | list | array_agg | typeof | to_json | row
    | (json|variant|struct)_\w+ | ->>? | map(_extract(_value)?|_keys|_values|_entries)?
    | (list|array)_(value|pack|extract|element|slice|concat|cat|transform|filter|reverse|zip|length)
    | flatten | invoke""",
    re.VERBOSE,
)
_MATCHING = re.compile(
    r"""COMPARE_(EQUAL|NOTEQUAL|IN|NOT_IN|DISTINCT_FROM|NOT_DISTINCT_FROM) | mode
    | (list|array)_(contains|has|position|distinct|unique)""",
    re.VERBOSE,
)
_PICKING = re.compile(r"arg_?(min|max)\w*|(min|max)_by")
"""These carry their first argument, and order by the second."""


class _Operand(NamedTuple):
    expression: Node
    holder: Node
    """An expression, an operator, a join's condition or a term of an ORDER BY."""
    role: str
    position: int


class Findings(NamedTuple):
    hazards: Counter[str]
    matched: bool
    """Whether it may test mixed values for equality."""


def inspect(plan: Node) -> Findings:
    hazards, matched = Counter[str](), False
    for operand in _operands(plan):
        hazards.update(_conversions(operand))
        if _is_mixed(operand.expression):
            use = _use(operand)
            hazards["mixed"] += use == "ordered"
            matched |= use == "matched"
    for operation in _set_operations(plan):
        hazards["union"] += sum(map(_changes_kind, _outputs(operation)))
        matched |= not (operation["type"] == "LOGICAL_UNION" and operation["setop_all"])
    return Findings(+hazards, matched)


def _operands(holder: Node) -> Iterator[_Operand]:
    for role, value in holder.items():
        if role in ("return_type", "returned_types", "arguments", "value"):
            continue
        for position, child in enumerate(_flattened(value)):
            if "expression_class" in child:
                yield _Operand(child, holder, role, position)
            yield from _operands(child)


def _flattened(value: Any) -> list[Node]:
    if isinstance(value, list):
        return [node for each in value for node in _flattened(each)]
    return [value] if isinstance(value, dict) else []


def _use(operand: _Operand) -> Literal["carried", "matched", "ordered"]:
    expression, holder, role, position = operand
    if "null_order" in holder:
        return "ordered"
    if role in ("groups", "distinct_targets", "partitions", "key_targets"):
        return "matched"
    if "expression_class" not in holder and "comparison" not in holder:
        return "carried"
    names = (holder.get("comparison") or holder["type"], _function(holder))
    if any(map(_MATCHING.fullmatch, names)):
        return "matched"
    # A length is that of a list. JSON would give that of its own text.
    is_length = names[1] in ("len", "length") and _name(_type(expression)) == "LIST"
    is_picked = position == 0 and _PICKING.fullmatch(names[1])
    if is_length or is_picked or any(map(_CARRYING.fullmatch, names)):
        is_distinct = holder.get("distinct") or holder.get("aggregate_type") == "DISTINCT"
        return "matched" if is_distinct else "carried"
    return "ordered"


def _conversions(operand: _Operand) -> Iterator[Hazard]:
    expression = operand.expression
    if expression["type"] == "VALUE_CONSTANT" and _is_unequal_constant(expression["value"]):
        yield "mixed"
    if not expression.get("children"):
        return
    child, is_cast = expression["children"][0], expression["type"] == "OPERATOR_CAST"
    if not is_cast:
        # Such as avg and median, which take an integer without a cast.
        if _name(_type(child)) in _LONG and _name(_type(expression)) in _FLOATS:
            yield "long"
        return
    for source, target in _pairs(_type(child), _type(expression)):
        if (source, target) == ("JSON", "VARCHAR"):
            yield "mixed"  # Even when it is asked for, since it puts quotes around a text.
        elif source != target and _is_implicit_cast(expression):
            yield from _implicit(source, target, child, operand.holder)


def _is_unequal_constant(constant: Node) -> bool:
    """DuckDB casts a constant to a variant at once, so the plan shows no cast."""
    if constant["is_null"] or "VARIANT" not in _names(constant["type"]):
        return False
    if _name(constant["type"]) != "VARIANT":
        return True
    # A variant is stored as its keys, children, values and data. A value begins with its tag.
    values = constant["value"]["children"][2]["value"]["children"]
    return any(each["value"]["children"][0]["value"] not in _EQUAL_TAGS for each in values)


def _implicit(source: str, target: str, value: Node, user: Node) -> Iterator[Hazard]:
    if source in _MIXED and target not in _TEXTS:
        yield "mixed"
    if target in _MIXED and source not in _EQUAL_WHEN_MIXED[target]:
        yield "mixed"
    if not _reads_values(value):
        if _is_rounded(value.get("value", {}).get("value"), source, target, user):
            yield "literal"
    elif source in _LONG and target in _FLOATS:
        yield "long"
    # SUMMARIZE casts its counts to text and back.
    elif source in _TEXTS and target not in _HOLDS_TEXT and not _is_implicit_cast(value):
        yield "text"


def _is_rounded(constant: Any, source: str, target: str, user: Node) -> bool:
    if source == "VARCHAR" and target in _INTEGERS:
        return isinstance(constant, str) and not re.fullmatch(r"\s*[-+]?\d+\s*", constant)
    if not (target in _FLOATS and user.get("type", "").startswith("COMPARE")):
        return False
    if isinstance(constant, int):
        return source == "BIGINT" and float(constant) != constant
    return source in ("HUGEINT", "BIGNUM")


def _reads_values(expression: Node) -> bool:
    refs = (node for node in objects_in(expression) if node.get("type") in _REFERENCES)
    return any(_name(_type(ref)) != "NULL" for ref in refs)


def _set_operations(operator: Node) -> Iterator[Node]:
    if operator.get("type") in _SET_OPERATIONS:
        yield operator
    for child in operator.get("plans") or operator.get("children", ()):
        yield from _set_operations(child)


def _outputs(operation: Node) -> Iterator[Node]:
    for side in operation["children"]:
        if side["type"] == "LOGICAL_PROJECTION":
            yield from side["expressions"]


def _changes_kind(output: Node) -> bool:
    if not _is_implicit_cast(output):
        return False
    [child] = output["children"]
    return _reads_values(child) and any(
        (source in _NUMBERS and target == "VARCHAR")
        or (source == "BOOLEAN" and target in _NUMBERS | {"VARCHAR"})
        for source, target in _pairs(_type(child), _type(output))
    )


def _is_implicit_cast(expression: Node) -> bool:
    return expression["type"] == "OPERATOR_CAST" and not expression["function_data"]["try_cast"]


def _function(expression: Node) -> str:
    return str(expression["qname"]["path"][-1]) if "qname" in expression else ""


def _is_mixed(expression: Node) -> bool:
    """DuckDB compares variants, at any depth of a value, by a BLOB that it makes of each."""
    names = _names(_type(expression))
    if "BLOB" in names and any(
        _function(n) == "variant_comparator" for n in objects_in(expression)
    ):
        return True
    return bool(names & _MIXED)


def _type(expression: Node) -> Node:
    type: Node = expression.get("return_type") or expression.get("value", {}).get("type", {})
    return type


def _name(type: Node) -> str:
    return "JSON" if type.get("type_info", {}).get("alias") == "JSON" else str(type.get("id"))


def _parts(type: Node) -> dict[str, Node]:
    """A list's element, or a struct's fields. A variant's are only how it is stored."""
    info = {} if _name(type) == "VARIANT" else type.get("type_info", {})
    if "child_type" in info:
        return {"[]": info["child_type"]}
    fields = enumerate(info.get("child_types", ()))
    return {field.get("first", "").lower() or str(n): field["second"] for n, field in fields}


def _names(type: Node) -> set[str]:
    return {_name(type)}.union(*map(_names, _parts(type).values()))


def _pairs(source: Node, target: Node) -> Iterator[tuple[str, str]]:
    """The names of the types that a cast converts, at any depth."""
    sources, targets = _parts(source), _parts(target)
    if not (sources and targets):
        yield _name(source), _name(target)
    elif shared := sources.keys() & targets.keys():
        for name in shared:
            yield from _pairs(sources[name], targets[name])
    else:
        for pair in zip(sources.values(), targets.values(), strict=False):
            yield from _pairs(*pair)

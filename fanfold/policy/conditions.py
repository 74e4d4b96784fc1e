"""Whether a `when` holds."""

import operator
import re
from contextlib import suppress
from datetime import datetime
from decimal import Decimal
from typing import Any

from fanfold.codes import Code
from fanfold.errors import Failure
from fanfold.policy.plan import Condition
from fanfold.policy.templates import kind_of

ORDERS = {
    "greater_than": operator.gt,
    "less_than": operator.lt,
    "at_least": operator.ge,
    "at_most": operator.le,
}
_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d{1,4})?", re.ASCII)
_DATE = re.compile(r"\d{4}-\d\d", re.ASCII)


def choices(condition: Condition) -> list[Any]:
    return condition.value if isinstance(condition.value, list) else [condition.value]


def same(one: Any, other: Any) -> bool:
    # Python says True == 1; JSON does not.
    return bool(one == other) and isinstance(one, bool) == isinstance(other, bool)


def rank(value: Any) -> Decimal | str | None:
    """What an order compares: a number, also where a table has it as text, or an ISO date."""
    if type(value) in (int, float):
        return Decimal(str(value))
    if not isinstance(value, str):
        return None
    text = value.strip()
    return Decimal(text) if _NUMBER.fullmatch(text) else text if _DATE.match(text) else None


def holds(condition: Condition, actual: Any) -> bool:
    """A value that has no place in an order raises Failure, since skipping it would hide it."""
    if condition.operator not in ORDERS:
        found = any(same(actual, wanted) for wanted in choices(condition))
        return found != (condition.operator == "not_equals")
    if actual is None or (isinstance(actual, str) and not actual.strip()):
        return False
    ours, theirs = rank(actual), rank(condition.value)
    if type(ours) is not type(theirs):
        wanted = "a date such as 2027-01-31" if isinstance(theirs, str) else "a plain number"
        message = f"{condition.ref} is {kind_of(actual)} that is not {wanted}"
        raise Failure(Code.NOT_COMPARABLE, message)
    compare = ORDERS[condition.operator]
    if isinstance(ours, str) and isinstance(theirs, str):
        return bool(compare(*_comparable_times(ours, theirs)))
    return bool(compare(ours, theirs))  # type: ignore[arg-type]


def _comparable_times(actual: str, bound: str) -> tuple[Any, Any]:
    """Two times with zones compare as instants. Otherwise `bound` sets the precision."""
    with suppress(ValueError):
        instants = datetime.fromisoformat(actual), datetime.fromisoformat(bound)
        if all(each.tzinfo for each in instants):
            return instants
    # The cut makes every time of a day at most that day.
    return actual.replace(" ", "T")[: len(bound)], bound.replace(" ", "T")

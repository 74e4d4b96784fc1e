import pytest

from fanfold.errors import Failure
from fanfold.policy.conditions import holds
from fanfold.policy.plan import Condition


@pytest.mark.parametrize(
    ("actual", "operator", "value", "expected"),
    [
        (7, "at_least", 7, True),
        (7, "greater_than", 7, False),
        (" 9 ", "less_than", "10", True),
        ("0.10", "at_most", 0.1, True),
        (None, "less_than", 1, False),
        ("", "less_than", 1, False),
        ("2027-01-31 18:00", "at_most", "2027-01-31", True),
        ("2027-01-31T18:00", "greater_than", "2027-01-31 17:00", True),
        ("2027-01-31T23:00:00-05:00", "greater_than", "2027-02-01T00:00:00Z", True),
        ("2027-01-31T18:00:00+00:00", "at_least", "2027-01-31T18:00Z", True),
        ("b", "in", ["a", "b"], True),
        (1, "in", [True, "1"], False),
        (None, "in", [None], True),
    ],
)
def test_a_condition(actual, operator, value, expected):
    assert holds(Condition(ref="${item}", operator=operator, value=value), actual) is expected


@pytest.mark.parametrize("actual", ["1,200", "n/a", True, [1], "2027-01-31"])
def test_a_value_without_an_order_fails_and_is_not_skipped(actual):
    with pytest.raises(Failure, match="not a plain number"):
        holds(Condition(ref="${item}", operator="at_least", value=100), actual)

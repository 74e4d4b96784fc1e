"""A query's answer is right, or its refusal names the column, the row and the cast."""

import operator
import random
import re
from collections import Counter

import pytest

from fanfold import limits
from fanfold.data.queries.query import ROWS_AT_ONCE, Query
from fanfold.errors import Failure
from fanfold.shapes import UNKNOWN
from fanfold.values import decode, encode, key_of

AMOUNTS = [10, 9, "#N/A", 100, 2.5]
UNTIDY = [
    {"n": n, "x": n / 2, "text": str(n + 0.5), "id": 2**60 + n, "amount": amount}
    | {"deep": {"amount": amount}, "all": [amount], "huge": 2**70 if n else "none"}
    for n, amount in enumerate(AMOUNTS)
]


def run(sql, rows=()):
    with Query(sql, {"t": UNKNOWN}) as query:
        query.add("t", list(rows))
        return decode(query.run())


def refusal(sql, rows):
    with pytest.raises(Failure) as failure:
        run(sql, rows)
    return str(failure.value)


def column(rows):
    return [value for row in rows for value in row.values()]


@pytest.mark.parametrize(
    ("sql", "name", "row", "cast"),
    [
        ("FROM t WHERE amount > 50", "amount", 3, "TRY_CAST(amount AS DOUBLE)"),
        ("FROM t WHERE amount = 2.5", "amount", 3, "TRY_CAST(amount AS DOUBLE)"),
        ("FROM t WHERE amount::DOUBLE > 50", "amount", 3, "TRY_CAST(amount AS DOUBLE)"),
        ("SELECT sum(amount) FROM t", "amount", 3, "TRY_CAST(amount AS DOUBLE)"),
        ("SELECT amount * 1.5 FROM t", "amount", 3, "TRY_CAST(amount AS DOUBLE)"),
        ("SELECT rank() OVER (ORDER BY amount) FROM t", "amount", 3, "amount::VARCHAR"),
        ("FROM t a JOIN t b ON a.amount < b.amount", "amount", 3, "amount::VARCHAR"),
        ("FROM t a JOIN t b ON a.amount = b.x", "amount", 3, "amount::VARCHAR"),
        ("FROM (SELECT deep.amount AS a FROM t) ORDER BY a", "deep.amount", 3, "TRY_CAST(deep."),
        ("SELECT arg_max(n, deep) FROM t", "deep.amount", 3, "TRY_CAST(deep."),
        ('SELECT min(e) FROM t, unnest("all") u(e)', "all[]", 3, "TRY_CAST(element AS DOUBLE)"),
        ('FROM t ORDER BY "all"', "all[]", 3, "TRY_CAST(element AS DOUBLE)"),
        ('FROM t WHERE "all" = [2.5]', "all[]", 3, "TRY_CAST(element AS DOUBLE)"),
        ("FROM t ORDER BY deep", "deep.amount", 3, "TRY_CAST(deep."),
        ("FROM t ORDER BY (amount, n)", "amount", 3, "TRY_CAST(amount AS DOUBLE)"),
        ("SELECT huge::VARCHAR FROM t", "huge", 1, "(huge ->> '$')"),
        ("FROM t WHERE text = 3", "text", 1, "TRY_CAST(text AS DOUBLE)"),
        ("FROM t WHERE text > 3", "text", 1, "TRY_CAST(text AS DOUBLE)"),
        ("FROM t a JOIN t b ON a.text = b.n", "text", 1, "TRY_CAST(text AS DOUBLE)"),
        ("SELECT text FROM t UNION ALL SELECT n FROM t", "n", 1, "n::VARCHAR"),
        ("FROM t WHERE id = x", "id", 1, "id::DOUBLE"),
        ("SELECT median(id) FROM t", "id", 1, "id::DOUBLE"),
    ],
)
def test_a_refusal_names_the_column_the_row_and_the_cast(sql, name, row, cast):
    message = refusal(sql, UNTIDY)
    assert message.startswith(f"the column {name} of 't' holds")
    assert (f"row {row}" in message, cast in message, "#N/A" in message) == (True, True, False)


@pytest.mark.parametrize("where", ["n = '2.5'", f"x = {2**53 + 1}", f"x = {10**45}"])
def test_a_constant_is_not_rounded(where):
    assert "would be rounded" in refusal(f"FROM t WHERE {where}", UNTIDY)


@pytest.mark.parametrize(
    ("sql", "expected"),
    [
        ("SELECT n FROM t WHERE amount IN (10, '#N/A')", [0, 2]),
        ("SELECT a.n FROM t a JOIN t b ON a.amount = b.deep.amount ORDER BY 1", [0, 1, 2, 3, 4]),
        ('SELECT e FROM t, unnest("all") u(e) ORDER BY n', AMOUNTS),
        ("SELECT lag(amount) OVER (ORDER BY n) FROM t", [None, *AMOUNTS[:-1]]),
        ("SELECT arg_max(amount, n), count(DISTINCT huge) FROM t", [2.5, 2]),
        ("SELECT max(id % 10), count(id) / 2, sum(id) FROM t", [9, 2.5, 5 * 2**60 + 10]),
        ("SELECT count(*) FROM (SELECT DISTINCT * FROM t)", [5]),
        ("SELECT x FROM t WHERE n = '3'", [1.5]),
        (f"SELECT {10**45}::BIGNUM + max(n) FROM t", [10**45 + 4]),
        ("SELECT bit_count('101'::BIT & '100'::BIT)", [1]),
        ("SELECT count FROM (SUMMARIZE SELECT n FROM t)", [5]),
    ],
)
def test_what_is_exact_needs_no_cast(sql, expected):
    assert column(run(sql, UNTIDY)) == expected


def test_mixed_values_pass_through_unchanged():
    values = [10, 10.0, -0.0, 1.2345678901234567e20, "10", True, None, [1, "a"], {"a": {}}]
    rows = [{"small": value, "large": [value, {"k": -(10**50)}]} for value in values]
    assert encode(run("FROM t", rows)) == encode(rows)


def test_a_whole_fraction_is_grouped_with_its_integer():
    rows = [{"a": value, "b": 2**70 if value == "1" else value} for value in (1, 1.0, "1", True)]
    assert column(run("SELECT count(DISTINCT a), count(DISTINCT b) FROM t", rows)) == [3, 3]


def test_a_row_is_named_in_whichever_chunk_it_is():
    rows = [1] * (2 * ROWS_AT_ONCE) + ["n/a"] * ROWS_AT_ONCE
    assert "a number (row 1) and text (row 2,001)" in refusal("SELECT max(value) FROM t", rows)


KINDS = {
    "small": lambda pick: pick.randint(-20, 20),
    "fraction": lambda pick: pick.randint(-80, 80) / 4,
    "past 2**53": lambda pick: 2**53 + pick.randint(0, 3),
    "past 2**63": lambda pick: pick.choice([1, -1]) * (2**63 + pick.randint(0, 3)),
    "past 2**127": lambda pick: pick.choice([1, -1]) * (2**130 + pick.randint(0, 3)),
    "other": lambda pick: pick.choice(["#N/A", "", True, False, [1], {"a": 1}]),
}


@pytest.mark.parametrize("seed", range(12))
def test_queries_over_untidy_columns_agree_with_python(seed):
    pick = random.Random(seed)
    kinds = pick.sample(sorted(KINDS), pick.randint(1, 3))
    values = [KINDS[kind](pick) for kind in kinds * 8] + [None]
    pick.shuffle(values)
    rows = [{"n": n, "v": value} for n, value in enumerate(values)]
    numbers = [value for value in values if type(value) in (int, float)]
    pivot = pick.choice([each for each in numbers if isinstance(each, int)] or [0])
    sign, holds = pick.choice([("<", operator.lt), (">=", operator.ge), ("<>", operator.ne)])

    groups = run("SELECT v, count(*) AS n FROM t GROUP BY v", rows)
    assert {key_of(each["v"]): each["n"] for each in groups} == Counter(map(key_of, values))

    sql = f"SELECT n FROM t WHERE {{0}} {sign} {pivot} ORDER BY {{0}}, n"
    try:
        found = run(sql.format("v"), rows)
        assert len(numbers) == len(values) - 1
    except Failure as failure:
        cast = re.search(r"column v .*row \d+.*: (TRY_CAST.*) for (.*), or", str(failure))
        assert cast
        if cast[2] != "its numbers":
            return  # No type holds them all, and the refusal says so.
        found = run(sql.format(cast[1]), rows)
    kept = [(v, n) for n, v in enumerate(values) if type(v) in (int, float) and holds(v, pivot)]
    assert column(found) == [n for _, n in sorted(kept)]


VALUES = {
    "'2027-01-02 10:00:00.5+02'::TIMESTAMPTZ": "2027-01-02T08:00:00.500000Z",
    "'2027-01-02 10:00:00.123456789'::TIMESTAMP_NS": "2027-01-02T10:00:00.123456789",
    "'2027-01-02'::TIMESTAMP": "2027-01-02T00:00:00",
    "'10:00:00+02'::TIMETZ": "10:00:00+02:00",
    "'10:00:00.000000001'::TIME_NS": "10:00:00.000000001",
    "'infinity'::DATE": "infinity",
    "INTERVAL '14 months 3 days 90.5 seconds'": "P1Y2M3DT90.5S",
    "INTERVAL '1 month -1 day'": "P1M-1D",
    "-INTERVAL 1 HOUR": "-PT3600S",
    "INTERVAL 0 DAY": "P0D",
    "'\\xFF'::BLOB": "/w==",
    "'00000000-0000-0000-0000-00000000000a'::UUID": "00000000-0000-0000-0000-00000000000a",
    f"{2**127 - 1}": 2**127 - 1,
    f"{-(10**50)}": -(10**50),
    "1.50": 1.5,
    "9007199254740993.00": 2**53 + 1,
    "0.12345678901234567891": "0.12345678901234567891",
    "'nan'::DOUBLE": "NaN",
    "-1 / 0": "-Infinity",
    "'101'::BIT": "101",
    "'a'::ENUM('a')": "a",
    "(1, 'a', 1 / 0)": [1, "a", "Infinity"],
    "[0.5, 2]::DOUBLE[2]": [0.5, 2],
    "MAP {1: 'a'}": {"1": "a"},
    "MAP {[1]: DATE '2027-01-02'}": {"[1]": "2027-01-02"},
    "MAP {1::VARIANT: 2, '1'::VARIANT: 3}": [{"key": 1, "value": 2}, {"key": "1", "value": 3}],
    "INTERVAL 1 MONTH::UNION(a INT, b INTERVAL)": "P1M",
    "'nan'::DOUBLE::VARIANT": "NaN",
    """'{"a": 1e400}'::JSON""": {"a": "1e400"},
    "NULL::STRUCT(a DATE)": None,
}


def test_a_value_of_any_type_can_be_a_result_at_any_depth():
    items = (f"{sql} AS a{n}, [{{'k': {sql}}}, NULL] AS b{n}" for n, sql in enumerate(VALUES))
    expected = [each for value in VALUES.values() for each in (value, [{"k": value}, None])]
    assert column(run(f"SELECT {', '.join(items)}")) == expected


@pytest.mark.fresh_sandbox
def test_a_wide_table_needs_little_memory(monkeypatch):
    monkeypatch.setattr(limits, "SANDBOX_BYTES", 400 * limits.MB)
    rows = [{f"q{n}": "y" for n in range(400)}] * 2_000
    assert column(run("SELECT count(*) FROM t WHERE q1 = 'y'", rows)) == [2_000]

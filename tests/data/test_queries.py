"""What SQL may do, and what it sees. The engines share all of this, so one of them is enough."""

import pytest

from fanfold import App, Invalid, limits
from tests.scripts import results
from tests.support import ask, call, plan, query, write_app


@pytest.fixture
async def app(tmp_path, model):
    async with App(write_app(tmp_path), env=model.env) as app:
        yield app


async def rows(app, sql, input):
    status = await app.run(plan(query("q", sql, r="${input}")), input)
    return status["error"] or results(status)["q"]


async def test_values_come_back_as_they_went_in(app):
    table = [
        {"day": "2027-01-02", "zip": "007", "it's": "'); DROP TABLE r; --", "n": 2**62},
        {"day": "2027-01-02 10:00", "zip": "1e3", "it's": "\0${input}", "n": -1},
    ]
    nested = [{"tags": ["a"], "any": {"a": 1, "A": [2]}}, {"tags": [], "any": [True]}]
    table = [row | {"more": more} for row, more in zip(table, nested, strict=True)]
    assert await rows(app, "SELECT * FROM r", table) == table


@pytest.mark.parametrize(
    ("sql", "input", "expected"),
    [
        (
            "SELECT DISTINCT value FROM r ORDER BY 1",
            ["b", "a", "b"],
            [{"value": "a"}, {"value": "b"}],
        ),
        (
            "SELECT a - 3 AS n, a / 0 AS z, 1.50 AS d FROM r",
            {"a": 1},
            [{"n": -2, "z": None, "d": 1.5}],
        ),
        (
            "SELECT id, x.k FROM r, unnest(xs) AS t(x)",
            [{"id": 1, "xs": [{"k": 2}]}],
            [{"id": 1, "k": 2}],
        ),
        ("SELECT value::DATE + 1 AS d FROM r;", "2027-01-31", [{"d": "2027-02-01"}]),
        ("SELECT value FROM r", [2**70, 1], [{"value": str(2**70)}, {"value": "1"}]),
        (
            "SELECT value FROM r",
            [2**53 + 1, 0.5, "n/a"],
            [{"value": v} for v in (2**53 + 1, 0.5, "n/a")],
        ),
        ("SELECT value FROM r WHERE value = 5", [5, "n/a"], [{"value": 5}]),
        (
            "SELECT count(*) AS n FROM r WHERE a.k LIKE 'op%'",
            [{"a": {"k": "open", "K": 1}}, {"a": "gone"}],
            [{"n": 1}],
        ),
        ("SELECT count(*) AS n FROM r WHERE team.name = 'a'", [], [{"n": 0}]),
        ("SELECT u.k, r.v FROM (SELECT 1 AS k) u LEFT JOIN r USING (k)", [], [{"k": 1, "v": None}]),
        ("SELECT sum(n) AS n, max(n.k) AS k FROM r", [{"n": None}], [{"n": None, "k": None}]),
        ("SELECT p.title FROM r, unnest(ps) AS t(p)", [{"ps": []}], []),
        ("SELECT p.title FROM r, unnest(ps) AS t(p)", [], []),
    ],
)
async def test_any_value_is_a_table(app, sql, input, expected):
    assert await rows(app, sql, input) == expected


async def test_a_table_without_rows_keeps_its_columns(app):
    never = {"ref": "${item.n}", "operator": "equals", "value": 0}
    tasks = plan(
        ask("none", "x", for_each="${input}", when=never),
        query("kept", "SELECT source.n, result.text FROM r", r="${none.result}"),
        query("sum", "SELECT count(text) AS rows, sum(n) AS n FROM r", r="${kept.result}"),
    )
    assert results(await app.run(tasks, [{"n": 1}]))["sum"] == [{"rows": 0, "n": None}]


async def test_a_tools_rows_are_checked_only_when_they_are_there(app):
    source = call("rows", "echo", {"value": [{"n": 1}, {"n": 2.5}]})
    good = await app.run(plan(source, query("q", "SELECT sum(n) AS n FROM r", r="${rows.result}")))
    bad = await app.run(plan(source, query("q", "SELECT m FROM r", r="${rows.result}")))
    assert results(good)["q"] == [{"n": 3.5}]
    assert (bad["error"]["code"], '"m"' in bad["error"]["message"]) == (
        "workflow_query_failed",
        True,
    )


async def test_a_failed_or_skipped_task_gives_no_rows(app):
    never = {"ref": "${input}", "operator": "equals", "value": 0}
    tasks = plan(
        call("broken", "fail", execution={"continue_on_error": True}),
        query("unwanted", "SELECT 1") | {"when": never},
        query("q", "SELECT count(*) AS n FROM a, b", a="${broken.result}", b="${input}"),
        ask("each", "${item}", for_each="${unwanted.result}"),
    )
    found = results(await app.run(tasks, 1))
    assert (found["q"], found["each"]) == ([{"n": 0}], [])


async def test_sql_reaches_no_file_setting_or_extension(app):
    (secret := app.root / "secret.csv").write_text("key\nhunter2\n")
    attempts = [
        f"SELECT * FROM '{secret}'",
        f"SELECT (SELECT content FROM read_text('{secret}'))",
        f"COPY (SELECT 1) TO '{secret}'",
        "SELECT 1; SET enable_external_access = true",
        "INSTALL httpfs",
        "SELECT * FROM enable_logging()",
        "SELECT * FROM query('SELECT 1')",
        "SELECT getenv('OPENAI_API_KEY')",
        "SELECT 1 AS a, 2 AS A",
    ]
    with pytest.raises(Invalid) as refusal:
        await app.run(plan(*(query(f"q{n}", sql) for n, sql in enumerate(attempts))))
    assert [each.code for each in refusal.value.problems] == ["workflow_query_invalid"] * len(
        attempts
    )
    assert "hunter2" in secret.read_text()


async def test_an_error_that_quotes_the_data_stays_in_the_log(app):
    status = await app.run(plan(query("q", "SELECT value::INT FROM r", r="${input}")), ["hunter2"])
    assert "Conversion Error" in status["error"]["message"]
    assert "hunter2" not in str([status["error"], status["output"]])
    assert "hunter2" in str([entry async for entry in app.logs(status["workflow_id"])])


@pytest.mark.parametrize(
    ("sql", "seconds", "named"),
    [
        ("SELECT list(i) FROM range(10000000000) AS t(i)", 60, "memory"),
        ("SELECT sum(hash(i)) FROM range(1000000000000) AS t(i)", 0.3, "0.3 seconds"),
    ],
)
async def test_a_greedy_query_fails_and_the_app_lives(app, monkeypatch, sql, seconds, named):
    monkeypatch.setattr(limits, "SANDBOX_SECONDS", seconds)
    error = await rows(app, sql, [1])
    assert (error["code"], named in error["message"]) == ("workflow_query_too_large", True)
    monkeypatch.undo()
    assert await rows(app, "FROM r", [1]) == [{"value": 1}]


async def test_an_owner_can_turn_queries_off(tmp_path, model):
    async with App(write_app(tmp_path, queries="false"), env=model.env) as app:
        with pytest.raises(Invalid, match="queries is false"):
            await app.run(plan(query("q", "SELECT 1")))

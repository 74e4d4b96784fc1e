"""What SQL may do, and what it sees. The engines share all of this, so one of them is enough."""

import pytest

from fanfold import App, Invalid, limits
from tests.scripts import CONTINUE, results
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
            [{"n": -2, "z": "Infinity", "d": 1.5}],
        ),
        (
            "SELECT id, x.k FROM r, unnest(xs) AS t(x)",
            [{"id": 1, "xs": [{"k": 2}]}],
            [{"id": 1, "k": 2}],
        ),
        ("SELECT value::DATE + 1 AS d FROM r;", "2027-01-31", [{"d": "2027-02-01"}]),
        ("SELECT value FROM r", [2**70, 1], [{"value": 2**70}, {"value": 1}]),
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
        ("SELECT p.* FROM r, unnest(ps) AS t(p)", [], []),
        ("SELECT count(*) AS n FROM r, unnest(a.ps) AS t(p)", [], [{"n": 0}]),
        ("SELECT count(*) AS n FROM r, unnest(ps) AS t(p)", [{"ps": None}], [{"n": 0}]),
        ("SELECT 1 AS a, 2 AS A, 3 AS a, 4 AS a_1", [], [{"a": 1, "A": 2, "a_2": 3, "a_1": 4}]),
        ('FROM r WHERE "A (2)" = 2', [{"a": 1, "A": 2, "": 3}], [{"a": 1, "A": 2, "": 3}]),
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


async def test_an_answer_of_any_fields_is_typed_by_its_values(app, model):
    model.script = lambda request: {"n": int(request.prompt)}
    each = ask("each", "${item}", for_each="${input}", response_schema={"type": "object"})
    sql = "SELECT max(result.data.n) AS n FROM r WHERE result.data.n > 5"
    tasks = plan(each, query("q", sql, r="${each.result}"))
    assert results(await app.run(tasks, [9, 10, 2]))["q"] == [{"n": 10}]
    assert results(await app.run(tasks, []))["q"] == [{"n": None}]


async def test_a_mix_in_the_input_is_refused_before_anything_is_bought(app, model):
    tasks = plan(
        ask("each", "${item.amount}", for_each="${input.rows}"),
        query("direct", "FROM r WHERE amount > 50", r="${input.rows}"),
        query("later", "FROM r ORDER BY source.amount", r="${each.result}"),
    )
    with pytest.raises(Invalid) as refusal:
        await app.run(tasks, {"rows": [{"amount": each} for each in (10, 2.5, "#N/A")]})
    assert [problem.message for problem in refusal.value.problems] == [
        f"the column {name} of 'r' holds a number (row 1) and text (row 3), so say what to take "
        f"it as: TRY_CAST({name} AS DOUBLE) for its numbers, or {name}::VARCHAR for text"
        for name in ("amount", "source.amount")
    ]
    assert model.count == 0


async def test_a_refusal_counts_a_maps_failed_items_among_its_rows(app):
    each = call("each", "echo", {"value": "${item.n}"}, for_each="${input}", execution=CONTINUE)
    tasks = plan(each, query("q", "SELECT max(result) FROM r", r="${each.result}"))
    status = await app.run(tasks, [{"n": 1}, {}, {"n": "hunter2"}])
    assert "a number (row 1) and text (row 3)" in status["error"]["message"]
    assert "hunter2" not in status["error"]["message"]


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


@pytest.mark.fresh_sandbox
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

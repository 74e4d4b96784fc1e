"""`check` counts what can be known, and a trial gives a bound for what cannot."""

import pytest

from fanfold import App
from fanfold.service.cli.survey import of_plan
from tests.support import ask, plan, query, write_app

ROWS = [{"n": n, "team": n % 4, "tags": ["a", "b"]} for n in range(40)]
REVIEW = ask("review", "${item.n}", for_each="${input}")


@pytest.fixture
async def app(tmp_path, model):
    model.script = lambda request: "same"
    async with App(write_app(tmp_path), env=model.env) as app:
        yield app


def when(ref, value, operator="equals"):
    return {"ref": ref, "operator": operator, "value": value}


def asked_of(sql):
    return [query("q", sql, r="${review.result}"), ask("next", "${item}", for_each="${q.result}")]


@pytest.mark.parametrize(
    ("tasks", "most"),
    [
        (asked_of("SELECT source.team FROM r GROUP BY ALL"), 80),
        (asked_of("FROM r LIMIT 12 -- The first few."), 52),
        (asked_of("SELECT source.n, 'group by count(' AS note FROM r"), 80),
        (asked_of("SELECT unnest(source.tags) AS tag FROM r"), None),
        (asked_of("SELECT unnest(source.tags) AS tag FROM r LIMIT 50"), 90),
        (asked_of("FROM r WHERE result.text = 'other'"), None),
        ([ask("by", "${items}", reduce="${review.result}", group_by="${item.result.text}")], 80),
        (
            [ask("if", "x", for_each="${review.result}", when=when("${item.result.text}", "z"))],
            None,
        ),
    ],
)
async def test_a_trial_bounds_what_it_cannot_know_or_says_that_it_cannot(app, tasks, most):
    whole = plan(REVIEW, *tasks)
    bound = (await app.run(whole, ROWS, sample=5))["trial"]["projection"]["at_most"]
    assert (bound and bound["calls"]) == most
    assert not most or (await app.run(whole, ROWS))["usage"]["bought_replies"] <= most


async def test_words_in_a_querys_text_do_not_change_the_projection(app):
    tasks = asked_of("SELECT source.n, 'count(' AS note FROM r WHERE index > 0 -- limit 1")
    assert (await app.run(plan(REVIEW, *tasks), ROWS, sample=5))["trial"]["projection"][
        "calls"
    ] > 70


async def test_a_check_counts_as_the_run_does(app, model):
    tasks = plan(
        REVIEW | {"when": when("${item.team}", 0, "not_equals")},
        ask("late", "x", for_each="${review.result}", when=when("${index}", 30, "at_least")),
        ask("teams", "${items}", reduce="${late.result}", group_by="${item.source.team}"),
        ask("each", "x", for_each="${teams.result}", when=when("${item.group}", 3)),
        query("none", "FROM t WHERE n < 0", t="${input}"),
        query("empty", "SELECT team FROM t", t="${none.result}"),
        ask("never", "x", for_each="${empty.result}"),
    )
    least = {
        t["id"]: t["calls"]["least"] for t in await of_plan(app, tasks, ROWS, None) if t["calls"]
    }
    ran = {t["id"]: t["usage"]["bought_replies"] for t in (await app.run(tasks, ROWS))["tasks"]}
    assert least == {"review": 30, "late": 8, "teams": 3, "each": 1, "never": 0}
    assert least.items() <= ran.items()

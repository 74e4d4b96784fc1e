"""`sample`: a run on a few items, which projects the whole."""

import random

import pytest

from fanfold.errors import Invalid
from fanfold.service.results.rows import rows
from fanfold.testing import Call, Reply
from tests.scripts import holding, prompts, published, reached, results
from tests.support import ask, call, plan, query, until

REVIEW = ask("review", "${index}: ${item.text}", for_each="${input}")
DIGEST = ask("digest", "${items}", "writer", reduce="${review.result}")
ROWS = [{"n": n, "text": "word " * (n % 7)} for n in range(30)]


@pytest.fixture
def env(env):
    return env | {"FANFOLD_REUSE": "true"}


async def test_a_trial_acts_on_no_answer_and_the_whole_run_reuses_it(app, model):
    listing = call("list", "echo", {"value": "${input}"})
    approval = {"id": "ok", "type": "approval", "prompt": "${review.result}"}
    send = call("send", "publish", {"text": "${count.result}"})
    count = query("count", "SELECT count(*) AS n FROM r", r="${review.result}")
    review = REVIEW | {"for_each": "${list.result}"}
    after = ask("after", "x", depends_on=["ok"])
    status = await app.run(plan(listing, review, count, send, approval, after), ROWS, sample=4)
    assert (status["trial"]["untried"], published(app)) == (["send", "ok", "after"], [])
    assert (results(status)["count"], status["title"][:6]) == ([{"n": 4}], "Trial:")

    await app.run(plan(REVIEW), ROWS, sample=4)
    assert model.count == 4
    await app.run(plan(REVIEW), ROWS)
    assert sorted(prompts(model)) == sorted(f"{row['n']}: {row['text']}" for row in ROWS)


async def test_a_trial_stops_before_every_tool_that_is_not_read_only(app, model):
    fetch = call("fetch", "echo", {"value": "${item}"}, for_each="${input}")
    count = query("count", "SELECT count(*) AS n FROM r", r="${fetch.result}")
    send = call("send", "publish", {"total": "${count.result}"})
    mail = call("mail", "publish", {"to": "${item.n}"}, for_each="${input}")
    after = ask("after", "${mail.result}", depends_on=["send"])
    read = ask("read", "${item.result.text}", for_each="${fetch.result}")
    status = await app.run(plan(fetch, count, send, mail, after, read), ROWS, sample=5)
    assert (status["trial"]["untried"], model.count) == (["send", "mail", "after"], 5)
    assert status["trial"]["projection"]["nodes"] == 3 * len(ROWS) + 3
    first = call("first", "publish")
    assert (await app.run(plan(first, REVIEW), ROWS, sample=1))["trial"]["untried"] == ["first"]
    with pytest.raises(Invalid, match=r"one of publish; write @workflow_tool\(read_only=True\)"):
        await app.run(plan(first, REVIEW | {"depends_on": ["first"]}), ROWS, sample=5)
    with pytest.raises(Invalid, match="would ask no specialist"):
        await app.run(plan(mail), ROWS, sample=5)
    assert published(app) == []


async def test_a_read_only_tool_may_come_between_two_specialists(app, model):
    look = call("look", "echo", {"value": "${item.result.text}"}, for_each="${review.result}")
    again = ask("again", "${item.result}", for_each="${look.result}")
    status = await app.run(plan(REVIEW, look, again), ROWS, sample=2)
    assert (status["trial"]["untried"], model.count) == ([], 4)


async def test_a_specialist_with_an_undeclared_tool_is_not_tried(open_app, model):
    source = "from fanfold import tool\n@tool{}\ndef look() -> str:\n    return 'x'"
    app = await open_app({"tools/look.py": source.format("")})
    with pytest.raises(Invalid, match=r"'analyst' may call look; write @tool\(read_only=True\)"):
        await app.run(plan(REVIEW), ROWS, sample=2)
    await app.close()
    app = await open_app({"tools/look.py": source.format("(read_only=True)")})
    model.script = lambda request: request.tool_results[0] if request.tool_results else Call("look")
    assert (await app.run(plan(REVIEW), ROWS, sample=2))["counts"]["completed"] == 2


async def test_a_trial_waits_only_on_the_way_to_a_specialist(app):
    def wait(id, duration, **more):
        return {"id": id, "type": "wait", "duration": duration, **more}

    tasks = plan(
        wait("before", "PT0.01S"),
        REVIEW | {"depends_on": ["before"]},
        wait("after", "PT1H", depends_on=["review"]),
        {"id": "ok", "type": "approval", "prompt": "Send?"},
        call("send", "publish", depends_on=["after", "ok"]),
    )
    assert (await app.run(tasks, ROWS, sample=1))["trial"]["untried"] == ["after", "ok", "send"]


async def test_a_trial_names_every_budget_that_the_whole_run_would_pass(open_app, model):
    model.script = lambda request: Reply("ok", usage=(100, 900))
    app = await open_app(max_nodes=20, max_tokens=20_000, max_cost=0.01)
    projection = (await app.run(plan(REVIEW), ROWS, sample=2))["trial"]["projection"]
    assert projection["over"] == ["max_nodes", "max_tokens", "max_cost"]


async def test_a_trial_tries_only_items_that_would_be_asked_and_reduces_no_whole_array(app, model):
    late = {"ref": "${item.n}", "operator": "at_least", "value": 27}
    tasks = plan(
        REVIEW | {"when": late}, ask("all", "${items}", reduce="${input}", each="<${item.n}>")
    )
    status = await app.run(tasks, ROWS, sample=2)
    assert [entry["status"] for entry in results(status)["review"]] == ["completed"] * 2
    assert results(status)["all"]["text"].count("<") == 2
    assert status["trial"]["projection"]["calls"] == 3 + 1


@pytest.mark.parametrize("engine", ["embedded-sqlite"])
async def test_twenty_items_project_the_whole_run(open_app, model):
    app = await open_app({"agents.config.yaml": "models: {gpt-6-luna: {max_input_tokens: 2000}}"})
    draw = random.Random(1).lognormvariate
    rows = [{"team": n % 3, "text": "word " * int(draw(4, 1))} for n in range(600)]
    model.script = lambda request: "A finding of some length. " * 3
    tasks = plan(REVIEW, DIGEST, DIGEST | {"id": "teams", "group_by": "${item.source.team}"})
    projected = (await app.run(tasks, rows, sample=20))["trial"]["projection"]
    usage = (await app.run(tasks, rows, fresh=True))["usage"]
    real = {
        "calls": usage["bought_replies"],
        "tokens": usage["total_tokens"],
        "cost": usage["cost"],
    }
    assert {name: projected[name] for name in real} == pytest.approx(real, rel=0.15)


def asked_of(sql):
    return query("q", sql, r="${review.result}"), ask("next", "${item}", for_each="${q.result}")


@pytest.mark.parametrize("engine", ["embedded-sqlite"])
@pytest.mark.parametrize(
    ("tasks", "guessed"),
    [
        ([DIGEST | {"reduce": "${input}", "group_by": "${item.customer}"}], []),
        ([DIGEST | {"group_by": "${item.source.customer}"}], []),
        ([DIGEST | {"group_by": "${item.result.text}"}], ["digest"]),
        (asked_of("SELECT source.text FROM r ORDER BY source.n LIMIT 40"), ["q"]),
        (asked_of("SELECT source.n FROM r GROUP BY ALL"), ["q"]),
        (asked_of("SELECT count(*) AS n FROM r"), ["q"]),
        ([ask("once", "All: ${review.result}")], []),
    ],
)
async def test_groups_rows_and_quoted_results_grow_with_the_input(app, model, tasks, guessed):
    rows = [{"n": n, "customer": n % 40, "text": "word " * 20} for n in range(80)]
    model.script = lambda request: f"Finding {request.prompt[:2]}" + " of some length" * 5
    whole = plan(REVIEW, *tasks)
    projected = (await app.run(whole, rows, sample=10))["trial"]["projection"]
    real = await app.run(whole, rows, fresh=True)
    usage = real["usage"]
    assert (projected["calls"], projected["guessed"]) == (usage["bought_replies"], guessed)
    assert projected["nodes"] == real["counts"]["total"]
    assert projected["tokens"] == pytest.approx(usage["total_tokens"], rel=0.1)
    assert projected["cost"] == pytest.approx(usage["cost"], rel=0.1)


async def test_a_running_map_projects_its_cost(app, model):
    model.script = holding({"b"})
    run = await app.start(plan(ask("each", "${item}", for_each="${input}")), ["a", "a", "a", "b"])
    [task] = (await until(lambda: reached(app, run, completed=3)))["tasks"]
    assert task["projected_cost"] == pytest.approx(task["usage"]["cost"] * 4 / 3)
    assert task["seconds_left"] is not None
    await app.cancel(run)


async def test_a_trial_s_rows_have_their_positions_in_the_input(app, model):
    tasks = plan(REVIEW, ask("again", "${item.result.text}", for_each="${review.result}"))
    run = await app.find((await app.run(tasks, ROWS, sample=4))["workflow_id"])
    for name in ("review", "again"):
        [found] = [chunk async for chunk in rows(app, run, await app.task(run, name))]
        assert [row.index for row in found] == [row.source["n"] for row in found] != [0, 1, 2, 3]

"""`sample`: a run on a few items, which projects the whole."""

import random

import pytest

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


async def test_a_running_map_projects_its_cost(app, model):
    model.script = holding({"b"})
    run = await app.start(plan(ask("each", "${item}", for_each="${input}")), ["a", "a", "a", "b"])
    [task] = (await until(lambda: reached(app, run, completed=3)))["tasks"]
    assert task["projected_cost"] == pytest.approx(task["usage"]["cost"] * 4 / 3)
    assert task["seconds_left"] is not None
    await app.cancel(run)

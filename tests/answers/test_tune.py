"""Tuning against a model whose limits are planted."""

from collections import Counter
from random import Random

import pytest

from fanfold import App, Invalid
from fanfold.specialists import packs
from fanfold.testing import Error, Reply, ScriptedModel
from fanfold.values import as_text
from tests.answers.jobs import EXPECT, JOB, LABEL, TEAMS, analyst, number_in, tickets
from tests.support import ask, call, plan, query, write_app

PRICES = "{input_price: %s, output_price: %s}"
CONFIG = f"model: big\nmodels: {{big: {PRICES % (10, 40)}, small: {PRICES % (1, 4)}}}"
THINKING = {None: 100, "low": 30, "none": 0}
# With a quarter of all seeds, a noisy sample happens to show that an equal setting is as good.
SEED = 0


def planted(largest_pack=10, small_errs=0, least_effort="low", noise=0):
    """Each limit, once passed, spoils a fifth of the answers."""
    asked = Counter()

    def team(task, errs, *settings):
        """Each row has draws of its own, since requests arrive in no fixed order."""
        number = number_in(task)
        asked[key := (number, *settings)] += 1
        return TEAMS[(number + (Random(f"{SEED}{key} {asked[key]}").random() < errs)) % 3]

    def script(request):
        is_pack, effort = packs.RULES in request.instructions, request.body.get("reasoning_effort")
        tasks = packs.tasks(request.prompt) if is_pack else {0: request.prompt}
        is_strained = len(tasks) > largest_pack or THINKING[effort] < THINKING[least_effort]
        errs = 0.2 * is_strained + small_errs * (request.body["model"] == "small") + noise
        answers = [
            {"id": id, "answer": {"team": team(task, errs, request.body["model"], effort)}}
            for id, task in tasks.items()
        ]
        usage = 500 + 10 * len(tasks), (10 + THINKING[effort]) * len(tasks)
        return Reply(
            as_text({"answers": answers} if is_pack else answers[0]["answer"]), usage=usage
        )

    return script


@pytest.fixture
def model():
    with ScriptedModel(planted(), unpack=False) as running:
        yield running


@pytest.fixture
def open_app(tmp_path, model):
    def open_app(keys="", config=CONFIG, **limits):
        root = write_app(tmp_path, analyst(keys) | {"agents.config.yaml": config}, **limits)
        return App(root, env=model.env | {"FANFOLD_REUSE": "true"})

    return open_app


def table(found):
    return [(t["model"], t["reasoning_effort"], t["pack"], t["verdict"]) for t in found["tried"]]


@pytest.mark.parametrize("expect", [EXPECT, None])
async def test_it_finds_each_limit_and_the_whole_run_reuses_what_it_bought(open_app, model, expect):
    rows, said = tickets(400), []
    async with open_app() as app:
        found = await app.tune(JOB, rows, sample=100, expect=expect, tell=said.append)
        assert table(found) == [
            *(("big", None, 1, "today"), ("big", None, 50, "loses"), ("big", None, 25, "loses")),
            *(("big", None, 10, "keeps"), ("small", None, 10, "keeps")),
            *(("small", "none", 10, "loses"), ("small", "low", 10, "keeps")),
        ]
        assert (found["usage"]["cost"] <= found["max_cost"], "at most $" in said[0]) == (True, True)
        model.count = 0
        assert (table(await app.tune(JOB, rows, sample=100, expect=expect)), model.count) == (
            table(found),
            0,
        )
    async with open_app("\n".join(found["lines"]) + "\n") as app:
        usage = (await app.run(JOB, rows))["usage"]
    assert (usage["reused_replies"], model.count) == (100, 30)
    assert usage["cost"] + usage["saved_cost"] == pytest.approx(found["choice"]["cost"], rel=0.02)


async def test_a_clear_loser_is_stopped_early(open_app, model):
    model.script = planted(50, small_errs=0.3, least_effort=None)
    async with open_app("pack: 50\n") as app:
        found = await app.tune(JOB, tickets(600), expect=EXPECT)
    assert [each["rows"] for each in found["tried"]] == [200] * 4
    assert (found["choice"] == found["tried"][0], found["lines"]) == (True, [])
    assert found["reason"].startswith("No cheaper setting kept")


async def test_a_sample_that_cannot_tell_recommends_no_change(open_app, model):
    model.script = planted(50, least_effort="none", noise=0.15)
    async with open_app("pack: 25\n") as app:
        found = await app.tune(JOB, tickets(100), max_cost=100)
    assert 0.6 < found["tried"][0]["agreement"] < 0.9
    assert (found["lines"], "100 rows cannot tell" in found["reason"]) == ([], True)


async def test_free_text_buys_nothing(open_app, model):
    async with open_app() as app:
        found = await app.tune(plan(LABEL | {"agent": "writer"}), tickets(9))
    assert (model.count, found["lines"], "free text" in found["reason"]) == (0, [], True)


async def test_it_keeps_to_its_budget_and_leaves_nothing_running(open_app):
    async with open_app("agent_configuration: {max_output_tokens: 6000}\n") as app:
        found = await app.tune(JOB, tickets(400), expect=EXPECT, max_cost=1)
        states = {run["runtime_status"] for run in await app.runs()}
    assert (found["usage"]["cost"] <= 1, states) == (True, {"Completed", "Terminated"})
    assert (found["lines"], "budget ran out" in found["reason"]) == ([], True)


async def test_a_refused_setting_fails_alone_and_other_settings_are_kept(open_app, model):
    script, refusal = planted(50), Error(400, "Unsupported value: 'reasoning_effort'.")
    is_refused = lambda body: body.get("reasoning_effort") in ("none", "minimal")  # noqa: E731
    model.script = lambda request: refusal if is_refused(request.body) else script(request)
    config = f"model: big\nmodels: {{big: {PRICES % (10, 40)}}}"
    async with open_app("pack: 50\nagent_configuration: {seed: 7}\n", config) as app:
        found = await app.tune(JOB, tickets(100), expect=EXPECT)
    assert [each[3] for each in table(found)] == ["today", "fails", "fails", "keeps"]
    assert found["lines"] == ['agent_configuration: {"reasoning_effort": "low", "seed": 7}']


async def test_marks_are_the_truth_once_there_are_enough(open_app):
    async with open_app("pack: 10\n") as app:
        id = (await app.run(JOB, rows := tickets(150)))["workflow_id"]
        await app.mark(id, {row["index"]: True for row in await app.unmarked(id, limit=110)})
        found = await app.tune(JOB, rows)
    assert (found["against"], found["choice"]["rows"], bool(found["lines"])) == ("marks", 110, True)


async def test_the_tasks_before_the_map_are_tried_and_none_may_act(open_app):
    some = query("some", "SELECT * FROM t WHERE id < 300", t="${input}")
    first = LABEL | {"id": "first", "for_each": "${some.result}"}
    second = ask("second", "Check ${item.source.text} ${index}", for_each="${first.result}")
    async with open_app("pack: 10\n") as app:
        job = plan(some, first, second, call("out", "publish", depends_on=["second"]))
        found = await app.tune(job, tickets(900), sample=100, expect=EXPECT)
        assert not (app.root / "published.jsonl").exists()
        whole = (await app.run(job, tickets(900)))["tasks"][2]["usage"]
        with pytest.raises(Invalid, match="it waits for out"):
            await app.tune(
                plan(call("out", "publish"), LABEL | {"depends_on": ["out"]}), tickets(1)
            )
    assert (found["task"], whole["reused_replies"]) == ("second", 100)
    assert whole["cost"] + whole["saved_cost"] == pytest.approx(found["tried"][0]["cost"], rel=0.05)


async def test_a_model_without_a_price_is_refused(open_app):
    async with open_app(config="model: homemade") as app:
        with pytest.raises(Invalid, match="price of 'homemade' is unknown"):
            await app.tune(JOB, tickets(3))


async def test_it_judges_and_prices_answers_with_their_review(open_app, model):
    label, questions = model.script, set()

    def script(request):
        if not request.prompt.startswith("Fair to"):
            return label(request)
        questions.add(request.prompt.partition("?")[0])
        return Reply(as_text({"ok": True, "feedback": ""}), usage=(2000, 10))

    model.script, rows = script, tickets(30)
    job = plan(JOB["tasks"][0] | {"review": {"agent": "writer", "task": "Fair to ${index}?"}})
    async with open_app() as app:
        today = (await app.tune(job, rows, expect=EXPECT))["tried"][0]
        whole = (await app.run(job, rows, fresh=True))["usage"]["cost"]
    assert (today["cost"], len(questions)) == (pytest.approx(whole, rel=0.02), 30)

"""Packs, duplicates and batches, on every engine and store."""

import asyncio
import json
from collections import Counter

import pytest

from fanfold import Invalid
from fanfold.testing import Error
from tests.scripts import CONTINUE, prompts, refusing, results, resumed
from tests.support import ask, plan, query, specialist, until
from tests.vendor import Vendor

EACH = ask("each", "${item}", for_each="${input}", execution=CONTINUE)
ONCE = EACH | {"distinct": True}
PACKED = {"analyst.agent.md": specialist("analyst", "tools: false\npack: 10\n")}


def texts(status, task="each"):
    return [entry["result"].get("text") for entry in results(status)[task]]


@pytest.mark.parametrize("width", [30, 300])
async def test_packed_items_flow_through_a_chain(open_app, model, width):
    rows, again = [f"row {n}" for n in range(width)], "${item.result.text}!"
    app = await open_app(PACKED)
    status = await app.run(plan(EACH, ask("again", again, for_each="${each.result}")), rows)
    assert texts(status, "again") == [f"re: re: {row}!" for row in rows]
    assert model.count == status["usage"]["bought_replies"] < width


async def test_a_resume_asks_only_for_the_item_of_a_pack_that_failed(open_app, model):
    model.script = refusing(bad := {"c"})
    app = await open_app(PACKED)
    status = await app.run(plan(EACH), list("abcde"))
    assert texts(status) == ["a", "b", None, "d", "e"]
    bad.clear(), model.requests.clear()
    assert (texts(await resumed(app, status)), prompts(model)) == (list("abcde"), ["c"])


async def test_equal_tasks_are_asked_once_and_share_the_answer(app, model):
    async def slowly(request):
        await asyncio.sleep(0.2)
        return f"{request.prompt} {request.number}"

    model.script, rows = slowly, list("aaaabcbcaa")
    status = await app.run(plan(ONCE), rows)
    assert (Counter(prompts(model)), len(set(texts(status)))) == (Counter("abc"), 3)
    assert [text[0] for text in texts(status)] == rows
    assert (status["usage"]["bought_replies"], status["usage"]["reused_replies"]) == (3, 7)


async def test_equal_tasks_share_a_failure_and_its_fix(app, model):
    model.script = refusing(bad := {"a"})
    status = await app.run(plan(ONCE), list("abaa"))
    assert (texts(status), len(status["missing"]), model.count) == ([None, "b", None, None], 3, 2)
    bad.clear()
    assert (texts(await resumed(app, status)), model.count) == (list("abaa"), 3)


async def test_a_shared_answer_that_was_reviewed_outlasts_a_resume_that_moves_it(app, model):
    bad, review = {"b"}, {"agent": "writer", "task": "Good?"}
    passed = {"ok": True, "feedback": ""}
    model.script = lambda r: passed if "Good?" in r.prompt else refusing(bad)(r)
    kept = query("kept", "SELECT source FROM r ORDER BY index", r="${each.result}")
    then = ask("then", "On ${item.source}", for_each="${kept.result}", distinct=True, review=review)
    status = await app.run(plan(EACH, kept, then), ["b", "a", "a"])
    bad.clear()
    assert texts(await resumed(app, status), "then") == ["On b", "On a", "On a"]
    assert prompts(model).count("On a") == 1


async def test_equal_tasks_wait_for_a_retry(app, model, monkeypatch):
    monkeypatch.setattr("fanfold.limits.OUTAGE_TRIES", 1)
    model.script = lambda request: Error(500) if request.number == 1 else "fine"
    retry = {"retry": {"max_attempts": 2, "backoff": {"initial": "PT0.3S"}}}
    status = await app.run(plan(ONCE | {"execution": retry}), list("aaa"))
    assert (texts(status), model.count) == (["fine"] * 3, 2)


async def test_distinct_needs_a_map(app):
    with pytest.raises(Invalid, match=r"tasks\[0\].distinct: needs for_each"):
        await app.run(plan(ask("one", "Go", distinct=True)))


@pytest.mark.durability
class TestBatches:
    @pytest.fixture
    def model(self):
        with Vendor(lambda request: f"re: {request.prompt}") as vendor:
            yield vendor

    @pytest.fixture
    def env(self, env):
        return {name: value for name, value in env.items() if name != "FANFOLD_SCRIPTED_MODEL"}

    async def test_a_batch_outlives_a_restart_and_a_cancel(self, open_app, model):
        files = {"agents.config.yaml": json.dumps({"models": {"gpt-6-luna": {"economy": "batch"}}})}
        rows, model.batches.hold_after = [f"row {n}" for n in range(9)], 4
        app = await open_app(files, economy="true")
        run = await app.start(plan(EACH), rows)
        await until(lambda: _has_done(app, run, 4))
        await app.close()
        app = await open_app(files, economy="true")
        await app.cancel(run)
        await app.cancel_batches(run)
        model.batches.hold_after = 99
        status = await resumed(app, {"workflow_id": run})
        assert (texts(status), model.count) == ([f"re: {row}" for row in rows], 0)
        assert [len(batch.bodies) for batch in model.batches.all] == [9, 5]
        assert status["usage"]["cost"] == pytest.approx(model.bill.dollars)


async def _has_done(app, run, lines):
    return [batch["done"] for batch in (await app.status(run))["batches"]] == [lines]

"""Every second of a node belongs to one true cause, while it runs too."""

import asyncio
import json
import math
from functools import partial
from itertools import pairwise

import pytest

from fanfold import limits
from fanfold.service.status.timeline import Timelines, lanes
from fanfold.testing import Call, Error
from tests.costs.jobs import RUBRIC
from tests.service.http.conftest import Gate
from tests.support import ask, call, plan, specialist, until
from tests.vendor import Vendor

EACH = ask("each", "${item}", for_each="${input}")
LOOK_UP = '''
import asyncio, pathlib
from fanfold import tool

@tool
async def look_up():
    """Wait for a file."""
    while not pathlib.Path(__file__).with_name("go").exists():
        await asyncio.sleep(0.02)
'''


@pytest.fixture
def short_delays(monkeypatch):
    monkeypatch.setattr("fanfold.waits.LONG", 0.05)
    monkeypatch.setattr("fanfold.specialists.models.outages.FIRST_PAUSE", 0.05)


@pytest.fixture
def gate():
    return Gate()


async def tasks_of(app, run):
    timeline = await Timelines(app).of_run(await app.find(run))
    for _, spans in (lane for task in timeline["tasks"].values() for lane in task["lanes"]):
        assert not spans or spans[0][1] == timeline["start"]
        assert all(before[2] == after[1] for before, after in pairwise(spans))
    return timeline["tasks"]


async def comes_to(app, run, **now):
    async def has_come():
        return (await tasks_of(app, run))["each"]["now"] == now

    await until(has_come)


async def causes(app, run, node):
    """What a node waited for, once its run has stopped."""
    await app.settle(run, 30)
    await tasks_of(app, run)
    seconds = (await Timelines(app).of_node(await app.find(run), node))["seconds"]
    return seconds.keys() - {"completed", "dependencies", "engine"}


def settings(**entry):
    return {"agents.config.yaml": json.dumps({"model": "m", "models": {"m": entry}})}


async def test_a_node_that_does_not_wait_logs_no_wait(open_app):
    app = await open_app()
    run = (await app.run(plan(EACH), [1]))["workflow_id"]
    events = [entry["event"] async for entry in app.logs(run, node="each[0]")]
    assert events == ["node_started", "model_request", "node_completed"]
    assert await causes(app, run, "each") == set()


@pytest.mark.parametrize(
    ("files", "limit", "cause"),
    [
        ({}, {"max_parallelism": 1}, "slot"),
        (settings(max_concurrency=1), {}, "concurrency"),
        ({}, {"max_tokens": 30_000}, "budget"),
    ],
)
async def test_a_queue_is_named_while_those_ahead_work(open_app, model, gate, files, limit, cause):
    model.script = gate.holding("fine")
    app = await open_app(files, **limit)
    run = await app.start(plan(EACH), [1, 2, 3])
    await comes_to(app, run, running=1, **{cause: 2})
    gate.open = True
    assert await causes(app, run, "each") == {cause}


@pytest.mark.parametrize(
    ("files", "limit", "queue"),
    [({}, {"max_parallelism": 1}, "slot"), (settings(max_concurrency=1), {}, "concurrency")],
)
async def test_a_queue_behind_a_slow_503_is_the_providers(
    open_app, model, gate, files, limit, queue
):
    refuse = gate.holding(Error(503))
    model.script = lambda request: refuse(request) if request.number == 1 else "fine"
    app = await open_app(files, **limit)
    run = await app.start(plan(EACH), [1, 2])
    await until(lambda: model.count)
    await comes_to(app, run, running=1, **{queue: 1})
    await asyncio.sleep(0.05)
    gate.open = True
    for node in ("each[0]", "each[1]"):
        assert "provider" in await causes(app, run, node)


async def test_a_retry_in_flight_is_the_providers_until_it_outlasts_the_slow_503(
    open_app, model, gate, monkeypatch
):
    async def refuse_slowly():
        await asyncio.sleep(0.05)
        return Error(503)

    hold = gate.holding("fine")
    model.script = lambda request: refuse_slowly() if request.number == 1 else hold(request)
    monkeypatch.setattr(lanes, "LIKE_THE_LAST", math.inf)
    app = await open_app(max_parallelism=1)
    run = await app.start(plan(EACH), [1, 2])
    await until(lambda: model.count == 2)
    await comes_to(app, run, provider=2)
    monkeypatch.setattr(lanes, "LIKE_THE_LAST", 2)
    await comes_to(app, run, running=1, slot=1)


async def test_an_outage_counts_whole_though_the_run_gives_up_and_is_resumed(
    open_app, model, monkeypatch
):
    model.script = lambda _: Error(503)
    app = await open_app(max_parallelism=1)
    run = await app.start(plan(EACH), [1, 2])
    await until(lambda: logged(app, run, "provider_outage"))
    await comes_to(app, run, provider=2)
    monkeypatch.setattr(limits, "OUTAGE_SECONDS", 0)
    assert (await app.settle(run, 30)).status == "Suspended"
    [outage] = await logged(app, run, "provider_outage")
    last_probe = (await logged(app, run, "model_request"))[-1]
    model.script = lambda _: "fine"
    await app.resume(run)
    for node in ("each[0]", "each[1]"):
        assert {"provider", "stopped"} <= await causes(app, run, node)
    for _, spans in (await tasks_of(app, run))["each"]["lanes"]:
        during = (
            span for span in spans if outage["time"] < span[2] and span[1] < last_probe["time"]
        )
        assert "provider" in {kind for kind, _, _ in during}


async def logged(app, run, event, node=None):
    return [entry async for entry in app.logs(run, events=[event], node=node)]


async def test_every_item_of_a_pack_waits_for_what_the_pack_does(open_app, model, full_packs):
    model.script = lambda _: Error(429, headers={"retry-after": "30"})
    app = await open_app({"analyst.agent.md": specialist("analyst", "tools: false\npack: 3\n")})
    run = await app.start(plan(EACH), [1, 2, 3])
    await comes_to(app, run, rate_limit=3)
    for index in range(3):
        waits = await until(partial(logged, app, run, "wait_began", f"each[{index}]"))
        assert waits[-1]["cause"] == "rate_limit"


async def test_an_item_waits_for_its_pack_to_fill(open_app, model, gate):
    hold = gate.holding("fine")
    model.script = lambda request: hold(request) if request.prompt == "2" else "fine"
    app = await open_app({"writer.agent.md": specialist("writer", "tools: false\npack: 2\n")})
    then = ask("then", "After ${item.result.text}", "writer", for_each="${each.result}")
    run = await app.start(plan(EACH, then), [1, 2])
    await until(lambda: logged(app, run, "node_completed", "then[0]"))
    assert (await tasks_of(app, run))["then"]["now"] == {"dependencies": 1}
    gate.open = True
    assert await causes(app, run, "then[0]") == {"pack"}


async def test_equal_items_wait_for_the_one_that_asks(open_app, model, gate):
    model.script = gate.holding("fine")
    app = await open_app()
    run = await app.start(plan(EACH | {"distinct": True}), [1, 1, 1])
    await comes_to(app, run, running=1, distinct=2)
    gate.open = True
    assert await causes(app, run, "each") == {"distinct"}
    assert len(await logged(app, run, "answer_awaited")) == 2


async def test_a_tools_time_is_told_from_the_models(open_app, model, tmp_path):
    model.script = lambda request: "fine" if request.tool_results else Call("look_up")
    app = await open_app({"tools/look_up.py": LOOK_UP})
    run = await app.start(plan(EACH), [1])
    await comes_to(app, run, tool=1)
    (tmp_path / "tools/go").touch()
    assert await causes(app, run, "each") == {"tool"}


@pytest.mark.parametrize("asking", [{"votes": 3}, {"review": {"agent": "writer", "task": "Good?"}}])
async def test_a_later_vote_or_a_review_logs_its_wait_too(open_app, model, asking):
    limited = Error(429, headers={"retry-after": "30"})
    model.script = lambda request: {"ok": True} if request.number == 1 else limited
    schema = {"type": "object", "properties": {"ok": {"type": "boolean"}}, "required": ["ok"]}
    app = await open_app()
    run = await app.start(plan(EACH | asking | {"response_schema": schema}), [1])
    await comes_to(app, run, rate_limit=1)


async def test_a_retry_shows_before_it_is_due(open_app):
    retry = {"retry": {"max_attempts": 2, "backoff": {"initial": "PT5M"}}}
    app = await open_app()
    each = call("each", "fail", {"kind": "retryable"}, execution=retry)
    run = await app.start(plan(each, call("then", "echo", depends_on=["each"])))
    await comes_to(app, run, retry=1)
    assert (await tasks_of(app, run))["then"]["now"] == {"dependencies": 1}


async def test_a_refusal_does_not_draw_the_other_branches_as_stopped(open_app, model, gate):
    model.script = gate.holding("fine")
    app = await open_app(max_parallelism=1)
    approval = {"id": "ok", "type": "approval", "prompt": "Go?"}
    run = await app.start(plan(EACH, approval, call("then", "echo", depends_on=["ok"])), [1, 2])
    await until(lambda: model.count)
    [request] = await until(lambda: app.pending(run))
    await app.respond(run, request.request_id, False)
    await until(lambda: logged(app, run, "node_failed"))
    await comes_to(app, run, running=1, slot=1)
    assert (await tasks_of(app, run))["then"]["now"] == {"dependencies": 1}


class TestSavings:
    @pytest.fixture
    def model(self):
        with Vendor(lambda _: "fine") as vendor:
            yield vendor

    @pytest.fixture
    def open_vendors(self, open_app):
        return lambda files: open_app(files, env={"FANFOLD_SCRIPTED_MODEL": ""})

    async def test_items_wait_for_the_one_that_writes_the_cache(self, open_vendors, model, gate):
        model.script = gate.holding("fine")
        app = await open_vendors({"analyst.agent.md": specialist("analyst") + RUBRIC})
        run = await app.start(plan(EACH), [1, 2, 3])
        await comes_to(app, run, running=1, cache=2)
        gate.open = True
        assert await causes(app, run, "each") == {"cache"}

    async def test_a_full_flex_tier_is_no_rate_limit(self, open_vendors, model):
        model.refuse = lambda _: (429, {"error": {"code": "resource_unavailable"}})
        app = await open_vendors({})
        run = await app.start(plan(EACH), [1], economy=True)
        await comes_to(app, run, flex=1)
        assert "rate_limit" not in (await tasks_of(app, run))["each"]["seconds"]

    async def test_items_wait_for_their_batch(self, open_vendors, model):
        model.batches.hold_after = 1
        app = await open_vendors({"agents.config.yaml": "models: {gpt-6-luna: {economy: batch}}"})
        run = await app.start(plan(EACH), [1, 2, 3], economy=True)
        await comes_to(app, run, batch=3)
        model.batches.hold_after = 3
        assert await causes(app, run, "each") == {"batch"}


async def test_a_log_of_0_2_0_is_drawn_without_its_false_budget(open_app, monkeypatch):
    app = await open_app(max_parallelism=1)
    run = await app.find((await app.run(plan(EACH), [1, 2]))["workflow_id"])
    written = [
        (0, "node_started", 0, {}),
        (7, "model_request", 0, {"seconds": 2, "waited": 5, "waited_for": "budget", "error": "!"}),
        (9, "model_request", 0, {"seconds": 1, "waited": 1, "waited_for": "provider"}),
        (9, "node_completed", 0, {"seconds": 9}),
        (9, "node_started", 1, {}),
        (10, "model_request", 1, {"seconds": 1, "waited": 0, "error": "!", "status": 503}),
        (189, "node_suspended", 1, {"seconds": 180, "code": "provider_unavailable"}),
    ]

    async def read(_, after, events):
        return [
            {"seq": seq, "time": run.created + at, "event": event, "node_id": f"each[{i}]", **more}
            for seq, (at, event, i, more) in enumerate(written[after:], after + 1)
        ]

    timelines = Timelines(app)
    with monkeypatch.context() as patch:
        patch.setattr(app.store.logs, "read", read)
        first, second = [(await timelines.of_node(run, f"each[{i}]"))["seconds"] for i in (0, 1)]
    assert first == {"engine": 5, "provider": 3, "completed": 1}
    assert second == {"provider": 183, "engine": 5, "slot": 1}

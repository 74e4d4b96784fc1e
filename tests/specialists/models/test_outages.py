"""An item is not blamed for an outage, or for a wait that we caused."""

import asyncio
import time

import pytest

from fanfold import App, limits
from fanfold.testing import Error
from tests.scripts import CONTINUE, resumed
from tests.support import ask, plan, write_app

pytestmark = pytest.mark.usefixtures("quick_retries")

MAP = plan(ask("each", "Item ${item}", for_each=list(range(100)), execution=CONTINUE))


def outage(error, seconds, spares=lambda _: False):
    """A script that begins to fail at its tenth request."""
    ends = []

    def script(request):
        if request.number >= 10 and not ends:
            ends.append(request.started + seconds)
        return error if ends and request.started < ends[0] and not spares(request) else "fine"

    return script


@pytest.mark.parametrize("status", [500, 503])
async def test_an_outage_is_waited_out_together_and_loses_nothing(tmp_path, model, status):
    model.script = outage(Error(status), 1)
    async with App(write_app(tmp_path, max_parallelism=16), env=model.env) as app:
        status = await app.run(MAP)
    assert (status["runtime_status"], status["counts"]["completed"]) == ("Completed", 100)
    assert model.count <= 100 + 16 * limits.OUTAGE_TRIES


async def test_a_provider_that_is_overloaded_for_all_but_tiny_requests_is_waited_for(rig):
    app = rig(outage(Error(503), 0.5, spares=lambda request: request.prompt != "task"))
    assert len(await asyncio.gather(*(app.ask() for _ in range(40)))) == 40


async def test_a_lone_request_outlasts_an_outage_that_is_longer_than_its_timeout(rig):
    def script(request):
        return Error(502) if request.started < app.model.requests[0].started + 1.5 else "fine"

    app = rig(script, keys="timeout: 1")
    assert (await app.ask())["text"] == "fine"
    assert len(app.logged("provider_outage")) == 1


async def test_an_outage_that_lasts_suspends_the_run(tmp_path, model, monkeypatch):
    monkeypatch.setattr(limits, "OUTAGE_SECONDS", 0.2)
    model.script = outage(Error(503), 3600)
    async with App(write_app(tmp_path), env=model.env) as app:
        status = await app.run(MAP)
        assert (status["runtime_status"], status["counts"]["failed"]) == ("Suspended", 0)
        assert status["error"]["code"] == "provider_unavailable"
        model.script = lambda _: "fine"
        assert (await resumed(app, status))["counts"]["completed"] == 100


async def test_a_request_that_breaks_a_healthy_provider_fails_alone(rig):
    app = rig(lambda request: {"poison": Error(500)}[request.prompt])
    failure = await app.failure(app.ask("poison"))
    assert (failure.code, failure.severity) == ("workflow_subagent_execution_failed", "transient")
    assert app.model.count == limits.OUTAGE_TRIES


async def test_a_person_in_a_chat_is_told_of_an_outage_at_once(rig):
    app = rig(lambda _: Error(503))
    assert (await app.failure(app.converse())).severity == "transient"
    assert app.model.count == limits.OUTAGE_TRIES


async def test_an_unknown_error_for_item_after_item_suspends_the_run(tmp_path, model):
    model.script = outage(Error(400, "Something new."), 3600)
    async with App(write_app(tmp_path, max_parallelism=4), env=model.env) as app:
        status = await app.run(MAP)
        assert status["runtime_status"] == "Suspended"
        assert status["error"]["code"] == "subagent_keeps_failing"
        assert model.count < 10 + limits.LIKE_FAILURES + 10
        model.script = lambda _: "fine"
        assert (await resumed(app, status))["counts"]["completed"] == 100


@pytest.mark.parametrize("parallelism", [1, 4])
async def test_each_resume_gets_twice_as_far_into_a_stretch_of_bad_items(
    tmp_path, model, parallelism
):
    model.script = lambda r: Error(400) if int(r.prompt.split()[1]) < 90 else "fine"
    async with App(write_app(tmp_path, max_parallelism=parallelism), env=model.env) as app:
        status = await resumed(app, await app.run(MAP))
        assert status["runtime_status"] == "Suspended"
        assert status["counts"]["failed"] >= 2 * limits.LIKE_FAILURES
        status = await resumed(app, status)
    assert (status["runtime_status"], status["counts"]["failed"]) == ("Completed", 90)


async def test_the_bad_items_of_one_run_do_not_suspend_the_next(tmp_path, model):
    model.script = lambda request: Error(400) if "bad" in request.prompt else "fine"
    tasks = plan(ask("each", "${item}", for_each="${input}", execution={"continue_on_error": True}))
    async with App(write_app(tmp_path, max_parallelism=1), env=model.env) as app:
        await app.run(tasks, ["good", *["bad"] * limits.LIKE_FAILURES])
        status = await app.run(tasks, ["bad", "good"])
    assert (status["runtime_status"], status["counts"]["failed"]) == ("Completed", 1)


async def test_an_unknown_error_for_every_other_item_is_those_items_own(tmp_path, model):
    model.script = lambda request: Error(400) if request.number % 2 else "fine"
    async with App(write_app(tmp_path, max_parallelism=4), env=model.env) as app:
        status = await app.run(MAP)
    assert (status["runtime_status"], status["counts"]["failed"]) == ("Completed", 50)


async def test_the_wait_behind_our_own_requests_is_not_on_the_clock(rig):
    one_at_a_time = asyncio.Lock()

    async def script(_):
        async with one_at_a_time:
            return await asyncio.sleep(0.05, "fine")

    app = rig(script, keys="timeout: 1")
    assert len(await asyncio.gather(*(app.ask() for _ in range(32)))) == 32
    assert app.model.count == 32


async def test_a_server_that_shares_its_time_among_too_many_requests_is_sent_fewer(rig):
    working = set()

    async def script(request):
        working.add(request.number)
        try:
            done = 0
            while done < 1:
                done += await asyncio.sleep(0.01, 1 / 3) / len(working)
        finally:
            working.remove(request.number)
        return "fine"

    app = rig(script, keys="timeout: 0.7")
    assert len(await asyncio.gather(*(app.ask() for _ in range(32)))) == 32


async def test_a_stalled_request_is_sent_once_more(rig):
    app = rig(lambda r: asyncio.sleep(60 if r.number == 1 else 0, "fine"), keys="timeout: 1")
    assert (await app.ask())["text"] == "fine"
    assert app.model.count == 2


async def test_a_reply_that_arrived_while_the_process_was_paused_is_read(rig):
    app = rig(lambda _: asyncio.sleep(0.1, "fine"), keys="timeout: 0.5")
    asking = asyncio.create_task(app.ask())
    while not app.model.count:
        await asyncio.sleep(0.005)
    time.sleep(0.7)
    assert (await asking)["text"] == "fine"
    assert app.model.count == 1

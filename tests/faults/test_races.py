import asyncio
import time

import pytest

from fanfold import App, Conflict, limits
from tests.scripts import holding, published
from tests.support import ask, call, plan, until, write_app

WAIT = plan({"id": "w", "type": "wait", "duration": "PT1H"})


@pytest.fixture
async def app(tmp_path, model):
    async with App(write_app(tmp_path), env=model.env) as app:
        yield app


async def test_a_driver_that_has_not_yet_seen_its_run_taken_starts_nothing(
    tmp_path, model, monkeypatch
):
    monkeypatch.setattr("fanfold.orchestration.stores.sql.run_tables.POLL", 60)
    model.script = holding(held := {"first"})
    tasks = plan(ask("a", "first"), call("out", "publish", {"text": "${a.result}"}))
    async with App(write_app(tmp_path), env=model.env) as stale:
        run = await stale.start(tasks)
        await until(lambda: model.count == 1)
        async with App(tmp_path, env=model.env) as other:
            await other.cancel(run)
            await other.resume(run)
            await until(lambda: model.count == 2)
        held.clear()
        await until(lambda: model.requests[0].finished)
        await asyncio.sleep(0.3)
        assert published(stale) == []
        await stale.wait(run)
        assert [each["text"]["text"] for each in published(stale)] == ["first"]


async def test_an_answer_is_too_late_though_nothing_drove_the_run_at_its_deadline(app, monkeypatch):
    run = await app.start(plan({"id": "a", "type": "approval", "prompt": "?", "timeout": "PT1H"}))
    [request] = await until(lambda: app.pending(run))
    await app.close()
    monkeypatch.setattr(time, "time", lambda now=time.time: now() + 3600)
    with pytest.raises(Conflict, match="has run out"):
        await app.respond(run, request.request_id, {"approved": True})
    assert (await app.wait(run))["error"]["code"] == "workflow_approval_timeout"


async def test_starts_that_race_do_not_pass_a_sessions_limit(app):
    starts = (app.start(WAIT, session="s") for _ in range(limits.ACTIVE_RUNS + 5))
    ended = await asyncio.gather(*starts, return_exceptions=True)
    assert sum(isinstance(each, Conflict) for each in ended) == 5


async def test_a_write_that_cannot_be_stored_fails_no_other_in_its_commit(app):
    one, other = await app.start(WAIT), await app.start(WAIT)
    broken, sound = await asyncio.gather(
        app.cancel(one, "half \ud83d"), app.cancel(other, "a\0b"), return_exceptions=True
    )
    assert (isinstance(broken, UnicodeError), sound) == (True, None)
    assert (await app.status(other))["output"]["reason"] == "a\0b"


async def test_a_run_that_is_resumed_after_prune_has_listed_it_is_kept(app, monkeypatch):
    await app.cancel(run := await app.start(WAIT))
    find = app.store.runs.find

    async def find_then_resume(**conditions):
        if found := await find(**conditions):
            await app.resume(run)
        return found

    monkeypatch.setattr(app.store.runs, "find", find_then_resume)
    assert await app.prune(0) == 0
    assert (await app.status(run))["runtime_status"] == "Running"

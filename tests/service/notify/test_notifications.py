import asyncio
import json
import time
from types import SimpleNamespace

from fanfold import limits
from fanfold.service.background.loops import background
from fanfold.service.chat.coordinator import Coordinator
from fanfold.service.notify import notifications
from fanfold.testing import Error
from tests.service.helpers import ECHO, ONE, is_notification, planner
from tests.service.http.conftest import Gate
from tests.support import ask, call, plan, until

FAILS = plan(call("boom", "fail"))


async def stopped(app, tasks=ECHO):
    return await app.settle(await app.start(tasks, session="s", notify=True))


async def given(app, run_id):
    async def check():
        return (await app.find(run_id)).notification == "given"

    await until(check)


async def history(app):
    return (await Coordinator(app).history("main", "s"))["messages"]


async def test_a_session_is_told_when_its_run_stops_and_that_turn_can_only_read(open_app, model):
    app, model.script = await open_app(), planner(ONE)
    async with background(app):
        answer = await Coordinator(app).chat("main", "s", "go")
        await given(app, run_id := json.loads(answer["response"])["workflow_id"])

    _, _, notice, reply = await history(app)
    assert notice["notification"] and notice["text"].startswith("<workflow-notification>")
    assert run_id in notice["text"] and "re: hello" in reply["text"]
    assert model.requests[-1].tools == ["get_workflow_status", "list_workflows"]


async def test_a_run_and_its_notification_carry_on_after_a_restart(open_app, model):
    app, model.script = await open_app(), planner(ONE)
    waits = plan({"id": "w", "type": "wait", "duration": "PT0.2S"})
    run_id = await app.start(waits, session="s", notify=True)
    await app.close()

    for _ in range(2):
        async with background(app := await open_app()):
            await given(app, run_id)
    assert len(await history(app)) == 2


async def test_of_two_processes_only_one_gives_a_slow_notification(open_app, model, monkeypatch):
    # The lease runs out only when this clock moves, so a late renewal does not lose it.
    now, gate = time.time(), Gate()
    monkeypatch.setattr(notifications, "time", SimpleNamespace(time=lambda: now))
    monkeypatch.setattr(notifications, "LEASE", 0.1)
    first, second = await open_app(), await open_app()
    run = await stopped(first)
    model.script = gate.holding("told")
    giving = asyncio.create_task(Coordinator(first).notify(run))
    await until(lambda: model.count)
    now += 1

    async def is_renewed():
        return not notifications.is_due(await second.find(run.id))

    await until(is_renewed)
    async with background(second):
        assert await Coordinator(second).notify(run) is None
        gate.open = True
        assert (await giving)["response"] == "told"
    assert await Coordinator(second).notify(run) is None
    assert model.count == 1


async def test_a_notification_interrupted_by_a_stop_is_given_by_the_next_server(open_app, model):
    app = await open_app()
    run = await stopped(app)
    model.script = lambda _: asyncio.sleep(60)
    async with background(app):
        await until(lambda: model.count)
    model.script = lambda _: "told"
    assert (await Coordinator(await open_app()).notify(run))["response"] == "told"


async def test_a_notification_waits_for_a_model_that_is_down(open_app, model):
    app = await open_app()
    model.script = lambda request: Error(503) if request.number < 3 else "told"
    async with background(app):
        await given(app, (await stopped(app)).id)
    assert [message["text"] for message in await history(app)][1:] == ["told"]


async def test_when_the_model_stays_down_the_session_is_told_without_it(
    open_app, model, monkeypatch
):
    monkeypatch.setattr(limits, "NOTIFICATION_TRIES", 3)
    app, model.script = await open_app(), lambda _: Error(503)
    async with background(app):
        await given(app, (await stopped(app, FAILS)).id)
    assert model.count == 3
    assert "failed; 0 of 1 nodes completed" in (await history(app))[-1]["text"]


async def test_a_resumed_run_is_told_of_again(open_app, model):
    app = await open_app()
    async with background(app):
        await given(app, run_id := (await stopped(app, FAILS)).id)
        await app.resume(run_id)
        await given(app, run_id)
    assert len([request for request in model.requests if is_notification(request)]) == 2


async def test_the_webhook_hears_codes_of_failed_and_suspended_runs_only(open_app, model, hook):
    app = await open_app(env=hook.env)
    model.script = lambda _: Error(429, "private detail", code="insufficient_quota")
    async with background(app):
        for tasks in (ECHO, FAILS, plan(ask("a", "private task"))):
            await given(app, await app.start(tasks, session="s"))

    assert [(event["event"], event["error"]["code"]) for event in hook.events] == [
        ("run_failed", "workflow_task_execution_unknown"),
        ("run_suspended", "provider_quota_exhausted"),
    ]
    assert "private" not in json.dumps(hook.events)
    assert await history(app) == []


async def test_the_webhook_is_retried_without_repeating_the_sessions_turn(
    open_app, model, hook, caplog
):
    app, hook.statuses = await open_app(env=hook.env), [500, 503]
    async with background(app):
        await given(app, (await stopped(app, FAILS)).id)
    assert len(hook.events) == 3 and len({event["id"] for event in hook.events}) == 1
    assert model.count == 1
    assert "HTTP 503" in caplog.text and "secret-path" not in caplog.text

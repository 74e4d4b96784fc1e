import asyncio
import json
import sqlite3
import time
from contextlib import closing

import pytest

from fanfold import limits
from fanfold.errors import Conflict, Invalid, NotFound
from fanfold.service.background.leases import renewing
from fanfold.service.background.loops import background
from fanfold.service.triggers import consumer, queues, set_aside, timers
from fanfold.testing import Error
from tests.forks import start_python
from tests.scripts import holding, published
from tests.service.helpers import DELIVER, QUEUE, planner
from tests.support import ask, plan, specialist, until

SERVER = """
import asyncio, sys
from fanfold import App
from fanfold.service.background.loops import background

async def main():
    async with App(sys.argv[1]) as app, background(app):
        await asyncio.sleep(100)

asyncio.run(main())
"""


def timer(schedule, more=""):
    return f"trigger: {{type: timer_trigger, args: {{schedule: '{schedule}'{more}}}}}\n"


def sql(app, statement, timeout=0):
    file = app.root / ".fanfold/fanfold.db"
    with closing(sqlite3.connect(file, timeout=timeout)) as store, store:
        return store.execute(statement).fetchall()


def waiting(app):
    return sql(app, "SELECT count(*) FROM queued WHERE fault IS NULL")[0][0]


async def test_messages_from_another_process_become_runs_several_at_once(open_app, model):
    app, sender, plans = await open_app(keys=QUEUE), await open_app(keys=QUEUE), planner(DELIVER)

    async def script(request):
        await until(lambda: model.peak >= consumer.AT_ONCE)
        return plans(request)

    model.script = script
    async with background(app):
        await asyncio.gather(*(queues.send(sender, "jobs", b"%d" % n) for n in range(40)))
        await until(lambda: len(published(app)) == 40 and not waiting(app))
    assert sorted(each["got"] for each in published(app)) == list(range(40))


async def test_a_message_held_by_a_killed_server_is_delivered_by_the_next(open_app, model):
    app, model.script = await open_app(keys=QUEUE), lambda _: asyncio.sleep(100)
    await queues.send(app, "jobs", b"1")
    with start_python("-c", SERVER, app.root, env=model.env) as server:
        try:
            await until(lambda: model.count, timeout=90)
            with pytest.raises(Conflict, match="already serving"):
                await background(app).__aenter__()
        finally:
            server.kill()
    model.script = planner(DELIVER)
    async with background(app):
        await until(lambda: published(app))  # Its lease would last twice this wait.


async def test_a_stop_between_storing_and_acknowledging_starts_no_second_run(open_app, model):
    app, plans = await open_app(keys=QUEUE), planner(DELIVER)
    model.script = lambda r: asyncio.sleep(100) if r.tool_results else plans(r)
    await queues.send(app, "jobs", b"1")
    async with background(app):
        await until(lambda: model.count == 2)
    assert waiting(app) == 1

    async with background(app):
        await until(lambda: not waiting(app))
    assert model.count == 2 and len(await app.runs()) == 1


async def test_a_message_stays_while_the_store_refuses_its_run(open_app, model):
    app, model.script = await open_app(keys=QUEUE), planner(DELIVER)
    await queues.send(app, "jobs", b"1")
    refuse = "CREATE TRIGGER refuse BEFORE INSERT ON runs BEGIN SELECT raise(ABORT, 'no'); END"
    await app.store.runs.database.execute(refuse)
    async with background(app):
        await until(lambda: model.count > limits.TRIGGER_TRIES)
        assert waiting(app) == 1
        # Through the store, it could share a commit with a refused run, and fail with it.
        await asyncio.to_thread(sql, app, "DROP TRIGGER refuse", timeout=30)
        await until(lambda: published(app))


async def test_a_message_that_starts_no_run_is_set_aside_and_can_be_sent_again(
    open_app, model, hook
):
    app = await open_app(keys=QUEUE, env=hook.env)
    id = await queues.send(app, "jobs", b'"private"')
    async with background(app):
        await until(lambda: hook.events)
        (aside,) = await set_aside.listed(app)
        assert model.count == aside["dequeue_count"] == limits.TRIGGER_TRIES
        assert (aside["id"], aside["queue"], aside["body"]) == (id, "jobs", '"private"')
        assert aside["error_code"] == hook.events[0]["error"]["code"] == "trigger_started_no_run"
        assert "private" not in json.dumps(hook.events)

        model.script = planner(DELIVER)
        await set_aside.resend(app, id)
        await until(lambda: published(app))
    assert await set_aside.listed(app) == []


@pytest.mark.parametrize(
    "error", [Error(503), Error(401), Error(429, code="insufficient_quota")], ids=str
)
async def test_a_providers_outage_poisons_nothing(open_app, model, monkeypatch, error):
    monkeypatch.setattr(consumer, "OUTAGE_PAUSE", 0.02)
    app, model.script = await open_app(keys=QUEUE), lambda _: error
    for body in (b"1", b"2"):
        await queues.send(app, "jobs", body)
    async with background(app):
        await until(lambda: model.count > 4 * limits.TRIGGER_TRIES)
        model.script = planner(DELIVER)
        await until(lambda: len(published(app)) == 2)
    assert await set_aside.listed(app) == []


async def test_an_outage_that_never_ends_is_not_waited_out_for_ever(open_app, model, monkeypatch):
    monkeypatch.setattr(consumer, "OUTAGE_SECONDS", 0.02)
    app, model.script = await open_app(keys=QUEUE), lambda _: Error(503)
    id = await queues.send(app, "jobs", b"")
    async with background(app):
        await until(lambda: set_aside.listed(app))
    await set_aside.discard(app, id)
    assert await set_aside.listed(app) == []


async def test_sending_refuses_an_unknown_queue_and_a_message_past_the_limit(open_app):
    app = await open_app(keys=QUEUE)
    with pytest.raises(NotFound, match="did you mean 'jobs'"):
        await queues.send(app, "job", b"1")
    with pytest.raises(Invalid, match="the limit is"):
        await queues.send(app, "jobs", bytes(limits.MESSAGE_BYTES + 1))


async def test_the_development_storage_shorthand_means_the_embedded_queue(open_app):
    settings = json.dumps({"Values": {"JOBS": "UseDevelopmentStorage=true"}})
    app = await open_app({"local.settings.json": settings}, keys=QUEUE)
    await queues.send(app, "jobs", b"1")
    assert waiting(app) == 1


async def test_a_timer_starts_runs_that_the_operator_finds_without_a_session(open_app, model):
    app, model.script = await open_app(keys=timer("* * * * * *")), planner(DELIVER)
    async with background(app):
        await until(lambda: len(published(app)) >= 2)
    assert len(await app.runs()) >= 2
    assert model.requests[0].prompt.startswith("Triggered by: timer_trigger")


async def test_missed_times_make_one_tick_that_is_past_due(open_app, model, monkeypatch):
    monkeypatch.setattr(timers, "LATE", 60)
    app, model.script = await open_app(keys=timer("0 0 1 1 *")), planner(DELIVER)
    async with background(app):
        await until(lambda: sql(app, "SELECT * FROM timers"))
    assert model.count == 0
    await app.store.runs.database.execute("UPDATE timers SET last = last - 3 * 366 * 86400")

    for _ in range(2):
        async with background(app):
            await until(lambda: published(app) and not waiting(app))
            await asyncio.sleep(0.1)
    assert [each["got"]["past_due"] for each in published(app)] == [True]


async def test_a_tick_on_startup_that_starts_no_run_is_set_aside(open_app, model):
    app = await open_app(keys=timer("0 0 1 1 *", ", run_on_startup: true"))
    async with background(app):
        (aside,) = await until(lambda: set_aside.listed(app))
    assert aside["queue"] == "timer:main" and not json.loads(aside["body"])["past_due"]


async def test_triggers_that_cannot_be_served_are_named_and_their_messages_kept(open_app, caplog):
    blob = specialist("blobs", "trigger: {type: blob_trigger, args: {path: in}}\n")
    no_model = {"AZURE_FUNCTIONS_AGENTS_PROVIDER": "", "OPENAI_API_KEY": "", "OPENAI_BASE_URL": ""}
    app = await open_app({"blobs.agent.md": blob}, keys=QUEUE, env=no_model)
    await queues.send(app, "jobs", b"1")
    async with background(app):
        await asyncio.sleep(0.1)
    named = [each.entry["agent"] for each in caplog.records if "not_served" in each.getMessage()]
    assert sorted(named) == ["blobs", "main"]
    assert sql(app, "SELECT deliveries FROM queued") == [(0,)]


async def test_the_loops_outlive_a_store_that_fails_for_a_while(open_app, model, caplog):
    app, model.script = await open_app(keys=QUEUE), planner(DELIVER)
    async with background(app):
        await app.store.runs.database.execute("ALTER TABLE queued RENAME TO hidden")
        await until(lambda: "background_failed" in caplog.text)
        await app.store.runs.database.execute("ALTER TABLE hidden RENAME TO queued")
        await queues.send(app, "jobs", b"1")
        await until(lambda: published(app))


async def test_retention_deletes_old_runs(open_app):
    app = await open_app(env={"FANFOLD_RETENTION": "PT1S"})
    run = await app.settle(await app.start(DELIVER, 1))
    async with background(app):
        await until(lambda: not sql(app, "SELECT * FROM runs"))
        assert time.time() - run.updated >= 1


async def test_a_lease_is_renewed_before_half_of_it_is_over():
    renewed = asyncio.Event()

    async def renew():
        renewed.set()

    # Timers fire in their order, however late the loop gets to them.
    async with renewing(renew, 0.06):
        await asyncio.sleep(0)
        await asyncio.sleep(0.03)
    assert renewed.is_set()


@pytest.mark.parametrize(
    "env",
    [{"FANFOLD_RETENTION": "30d"}, {"FANFOLD_RETENTION": "P0D"}, {"FANFOLD_WEBHOOK_URL": "ops"}],
)
async def test_a_setting_that_cannot_be_used_stops_the_start(open_app, env):
    with pytest.raises(Invalid, match=next(iter(env))):
        await background(await open_app(env=env)).__aenter__()


async def test_a_backlog_stays_in_its_queue_while_enough_runs_are_at_work(
    open_app, model, monkeypatch
):
    monkeypatch.setattr("fanfold.limits.BUSY_RUNS", 3)
    monkeypatch.setattr(consumer, "BUSY_POLL", 0.05)
    app, held = await open_app(keys=QUEUE), {"work"}
    gate = {"id": "gate", "type": "approval", "prompt": "${work.result.text}"}
    model.script = planner(plan(ask("work", "work"), gate), holding(held))
    await asyncio.gather(*(queues.send(app, "jobs", b"1") for _ in range(8)))
    for _ in ("a server", "the next one"):
        async with background(app):
            await until(lambda: waiting(app) == 5)
            await asyncio.sleep(0.3)
            assert (len(await app.runs()), waiting(app)) == (3, 5)

    held.clear()
    async with background(app):
        await until(lambda: not waiting(app))
    assert [run["runtime_status"] for run in await app.runs()] == ["Running"] * 8

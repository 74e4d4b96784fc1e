"""Lost workers, a lost server and failing stores."""

import asyncio
import signal
from collections import Counter

import pytest

from fanfold.errors import StoreError
from tests.hub import worker_process
from tests.orchestration.engines.test_recovery import ALL, APPROVAL, EACH, ONE, failing
from tests.scripts import holding, markers, prompts, reached, results, resumed
from tests.support import ask, plan, until, write_app
from tests.temporal import Temporal, TemporalApp

ENGINE = "fanfold.orchestration.engines.temporal"


@pytest.fixture
def quick_retries(monkeypatch):
    monkeypatch.setattr(f"{ENGINE}.activities.RETRY_DELAYS", (0.01,) * 3)


@pytest.mark.slow
async def test_two_workers_outlive_a_kill_of_one_and_of_temporal_and_of_postgres(
    model, postgres, tmp_path, monkeypatch
):
    monkeypatch.setattr(f"{ENGINE}.engine.SILENCE", 6)
    items, allowed = 320, 0

    async def script(request):
        await until(lambda: request.number <= allowed, timeout=100)
        return "".join(markers(request.prompt))

    async def hold_after(calls, in_flight):
        """Let that many calls through, and return the prompts of those that are then held."""
        nonlocal allowed
        allowed = calls
        await until(lambda: model.count >= calls + in_flight, timeout=60)
        return prompts(model)[calls:]

    model.script = script
    root = write_app(tmp_path, max_parallelism=16)
    with Temporal(tmp_path / "temporal.db") as server:
        env = model.env | server.new_env() | postgres.env()
        # Each has room for one partition, so both are at work.
        with worker_process(root, env, 8) as victim, worker_process(root, env, 8) as survivor:
            async with TemporalApp(root, env=env, max_activities=0) as app:
                run = await app.start(plan(EACH, ALL), list(range(items)))
                interrupted = await hold_after(20, in_flight=16)
                postgres.restart()
                interrupted += await hold_after(50, in_flight=16)
                server.kill()
                server.start()
                interrupted += await hold_after(160, in_flight=16)
                victim.kill()
                allowed = 10 * items
                status = await app.wait(run)
            survivor.send_signal(signal.SIGTERM)
            assert survivor.wait(30) == 0
    assert markers(results(status)["all"]["text"]) == [f"<{i}>" for i in range(items)]
    repeated = Counter(prompts(model)) - Counter(set(prompts(model)))
    assert repeated.total() >= 8
    assert repeated <= Counter(interrupted)


@pytest.mark.slow
async def test_a_worker_that_is_cut_off_stops_buying_and_prints_nothing(
    model, tmp_path, monkeypatch, caplog, capfd, small_partitions
):
    monkeypatch.setattr(f"{ENGINE}.engine.SILENCE", 3)
    caplog.set_level("INFO", "fanfold")
    model.script = holding(held := {f"<{i}>" for i in range(32)})
    root = write_app(tmp_path, max_parallelism=2)
    with Temporal(tmp_path / "temporal.db") as server:
        async with TemporalApp(root, env=model.env | server.new_env()) as app:
            run = await app.start(plan(EACH), list(range(32)))
            await until(lambda: model.count == 2)
            server.kill()
            await until(lambda: caplog.text.count("activity_draining") == 2)
            held.clear()
            await until(lambda: reached(app, run, completed=2, running=0))
            assert model.count == 2
            server.start()
            assert (await app.wait(run))["runtime_status"] == "Completed"
    # A busy machine may miss so short a heartbeat again, and repeat the calls then in flight.
    asked = Counter(prompts(model))
    assert (len(asked), [asked[each] for each in prompts(model)[:2]]) == (32, [1, 1])
    assert capfd.readouterr().out == ""


@pytest.mark.slow
async def test_a_call_that_outlasts_the_heartbeat_timeout_is_given_out_once(
    app, model, monkeypatch
):
    async def slow(request):
        await asyncio.sleep(3)
        return "ok"

    monkeypatch.setattr(f"{ENGINE}.engine.SILENCE", 2.5)
    model.script = slow
    events = (await app.history(await app.start(ONE))).events
    assert max(event.activity_task_started_event_attributes.attempt for event in events) == 1


async def test_a_store_that_fails_briefly_interrupts_no_call(
    app, model, monkeypatch, quick_retries, small_partitions
):
    def script(request):
        if request.number == 5:
            failing(monkeypatch, app.store.nodes, "get", StoreError("the store is away"), times=3)
        return "ok"

    model.script = script
    status = await app.run(plan(EACH), list(range(64)))
    assert (status["runtime_status"], model.count) == ("Completed", 64)


async def test_an_activity_that_keeps_raising_suspends_the_run(app, monkeypatch, quick_retries):
    error = StoreError("the store is away")
    error.__cause__ = OSError("private")
    failing(monkeypatch, app.store.nodes, "get", error, times=4)
    status = await app.run(ONE)
    assert status["runtime_status"] == "Suspended"
    assert status["error"]["message"] == "the store is away"
    assert "private" not in str((await app.history(status["workflow_id"])).events)
    assert (await resumed(app, status))["runtime_status"] == "Completed"


@pytest.mark.parametrize(("end", "said"), [("terminate", "terminated"), ("cancel", "canceled")])
async def test_a_workflow_that_is_ended_in_temporal_suspends_its_run(app, monkeypatch, end, said):
    monkeypatch.setattr("fanfold.orchestration.engines.distributed.engine.RECHECK", 0.1)
    run = await app.start(APPROVAL)
    (request,) = await until(lambda: app.pending(run))
    await getattr(await app.workflow(run), end)()
    status = await app.wait(run)
    assert status["runtime_status"] == "Suspended"
    assert f"{said} in Temporal" in status["error"]["message"]
    await app.resume(run)
    await app.respond(run, request.request_id, {"approved": True})
    assert (await app.wait(run))["runtime_status"] == "Completed"


async def test_a_run_without_a_worker_is_unclaimed_until_one_starts(open_app, monkeypatch):
    monkeypatch.setattr("fanfold.orchestration.engines.distributed.engine.RECHECK", 0)
    starter = await open_app(max_activities=0)
    run = await starter.start(ONE)
    await starter.recover()
    assert await starter.is_unclaimed(run)
    await open_app()
    assert (await starter.wait(run))["runtime_status"] == "Completed"


async def test_a_worker_with_another_store_says_so(
    env, open_app, tmp_path, monkeypatch, quick_retries
):
    monkeypatch.setattr("fanfold.orchestration.engines.distributed.engine.RECHECK", 0.1)
    app = await open_app(max_activities=0)
    async with TemporalApp(write_app(tmp_path / "elsewhere"), env=env):
        status = await app.run(ONE)
    assert status["runtime_status"] == "Suspended"
    assert "is not in this worker's store" in status["error"]["message"]


async def test_a_key_used_again_after_pruning_runs_afresh(app):
    await app.run(ONE, key="k")
    await app.prune(0)
    status = await app.run(plan(ask("other", "again")), key="k")
    assert results(status) == {"other": {"agent": "analyst", "text": "re: again"}}

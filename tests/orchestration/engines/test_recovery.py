"""Lost messages, lost workers and failing stores."""

import asyncio
import signal
from itertools import takewhile

import pytest
from durabletask.internal.orchestrator_service_pb2 import TerminateRequest

from fanfold.errors import StoreError
from fanfold.testing import Error
from tests.hub import DurableApp, worker_process
from tests.scripts import holding, markers, prompts, published, reached, results, resumed
from tests.support import ask, call, plan, until, write_app

ONE = plan(ask("one", "hello"))
EACH = ask("each", "<${item}>", for_each="${input}")
ALL = ask("all", "${items}", "writer", reduce="${each.result}")
APPROVAL = plan({"id": "gate", "type": "approval", "prompt": "Go?"})


@pytest.fixture
def eager(monkeypatch):
    monkeypatch.setattr("fanfold.orchestration.engines.distributed.engine.RECHECK", 0.1)


def failing(monkeypatch, store, method, error, times):
    """The next `times` calls of the method raise."""
    real, left = getattr(store, method), iter(range(times))

    async def flaky(*args, **kwargs):
        if next(left, None) is not None:
            raise error
        return await real(*args, **kwargs)

    monkeypatch.setattr(store, method, flaky)


async def test_every_activity_delivered_twice_buys_nothing_twice(app, hub, model, small_partitions):
    hub.twice = True
    publish = call("publish", "publish", {"text": "${all.result.text}"})
    status = await app.run(plan(EACH, ALL, publish), list(range(20)))
    assert hub.redelivered > 22
    assert (status["runtime_status"], model.count, len(published(app))) == ("Completed", 21, 1)


async def test_history_holds_no_input_result_or_provider_text(app, hub, model):
    model.script = lambda r: Error(400, "private cause") if "2" in r.prompt else "private result"
    each = ask("each", "private task ${item}", for_each="${input}")
    status = await app.run(plan(each, call("tool", "fail")), ["private 1", "private 2"])
    await until(lambda: hub.idle)
    assert status["error"]["code"] in str(hub.histories)
    assert "private" not in str(hub.histories)


async def test_a_five_megabyte_result_passes_from_task_to_task(app, hub, model):
    model.script = lambda request: "x" * 5_000_000
    status = await app.run(plan(ask("big", "go"), call("on", "echo", {"value": "${big.result}"})))
    assert len(results(status)["on"]["text"]) == 5_000_000
    assert len(str(hub.histories)) < 20_000


async def test_a_store_that_fails_briefly_is_retried(app, monkeypatch, quick_retries):
    failing(monkeypatch, app.store.nodes, "get", StoreError("the store is away"), times=3)
    assert (await app.run(ONE))["runtime_status"] == "Completed"


@pytest.mark.parametrize(
    ("error", "shown"),
    [(StoreError("the store is away"), "the store is away"), (KeyError("private"), "see its log")],
)
async def test_an_activity_that_keeps_raising_suspends_the_run(
    app, hub, monkeypatch, quick_retries, error, shown
):
    error.__cause__ = OSError("private")
    failing(monkeypatch, app.store.nodes, "get", error, times=4)
    status = await app.run(ONE)
    assert (status["runtime_status"], status["error"]["code"]) == (
        "Suspended",
        "workflow_engine_failed",
    )
    assert shown in status["error"]["message"]
    assert "private" not in str(hub.histories)
    assert (await resumed(app, status))["runtime_status"] == "Completed"


async def test_an_orchestration_that_dies_suspends_its_run(app, hub, eager):
    run = await app.start(APPROVAL)
    (request,) = await until(lambda: app.pending(run))
    hub.TerminateInstance(TerminateRequest(instanceId=f"{run}.1"), None)
    status = await app.wait(run)
    assert status["runtime_status"] == "Suspended"
    assert "terminated in the task hub" in status["error"]["message"]
    await app.resume(run)
    await app.respond(run, request.request_id, {"approved": True})
    assert (await app.wait(run))["runtime_status"] == "Completed"


async def test_a_run_stored_while_the_hub_was_down_starts_when_it_is_back(open_app, hub):
    starter = await open_app(max_activities=0)
    hub.hang_up()
    with pytest.raises(StoreError, match=r"task hub .*UNAVAILABLE.* is stored"):
        await starter.start(ONE)
    await starter.close()
    hub.listen()
    app = await open_app()
    await app.recover()
    (stored,) = await app.runs()
    await until(lambda: reached(app, stored["workflow_id"], completed=1))


async def test_an_answer_that_was_stored_but_not_told_is_told_later(app, monkeypatch, eager):
    run = await app.start(APPROVAL)
    (request,) = await until(lambda: app.pending(run))
    failing(monkeypatch, app.engine, "notify", SystemError("a crash"), times=1)
    with pytest.raises(SystemError):
        await app.respond(run, request.request_id, {"approved": True})
    assert (await app.wait(run))["runtime_status"] == "Completed"


async def test_a_cancel_ends_an_orchestration_that_only_waits(app, hub):
    run = await app.start(APPROVAL)
    await until(lambda: app.pending(run))
    await app.cancel(run)
    assert await until(lambda: hub.idle)


async def test_a_key_used_again_after_pruning_runs_afresh(app, hub, model):
    await app.run(ONE, key="k")
    await until(lambda: hub.idle)
    await app.prune(0)
    status = await app.run(plan(ask("other", "again")), key="k")
    assert results(status) == {"other": {"agent": "analyst", "text": "re: again"}}


async def test_waiting_seldom_asks_the_hub(open_app, hub):
    app = await open_app(max_activities=0)
    run = await app.find(await app.start(ONE))
    for _ in range(100):
        await app.drive(run)
    assert hub.asked == 1


async def test_a_stopping_worker_finishes_its_calls_first(open_app, model):
    model.script = holding(held := {"hello"})
    app = await open_app(grace=30)
    run = await app.start(ONE)
    await until(lambda: model.count)
    closing = asyncio.ensure_future(app.close())
    await asyncio.sleep(0.1)
    held.clear()
    await closing
    assert (await (await open_app()).wait(run))["runtime_status"] == "Completed"
    assert model.count == 1


async def test_a_call_that_outlasts_the_grace_goes_to_another_worker(
    open_app, model, quick_retries
):
    model.script = holding(held := {"hello"})
    app = await open_app(grace=0.05)
    run = await app.start(ONE)
    await until(lambda: model.count)
    await app.close()
    held.clear()
    assert (await (await open_app()).wait(run))["runtime_status"] == "Completed"
    assert model.count == 2


@pytest.mark.slow
async def test_two_worker_processes_outlive_a_kill_and_a_restart(hub, model, azurite, tmp_path):
    env = model.env | hub.env | {"AzureWebJobsStorage": azurite}
    root = write_app(tmp_path, max_parallelism=8)
    hold = holding(held := {f"<{i}>" for i in range(12, 40)})
    model.script = lambda r: "".join(markers(r.prompt)) if "writer" in r.instructions else hold(r)
    with worker_process(root, env, 4) as victim, worker_process(root, env, 4) as survivor:
        async with DurableApp(root, env=env, max_activities=0) as app:
            run = await app.start(plan(EACH, ALL), list(range(40)))
            await until(lambda: model.count == 12 + 8)
            await until(lambda: reached(app, run, completed=12))
            victim.kill()
            hub.hang_up()
            hub.listen()
            held.clear()
            status = await app.wait(run)
        survivor.send_signal(signal.SIGTERM)
        assert survivor.wait(30) == 0
    assert markers(results(status)["all"]["text"]) == [f"<{i}>" for i in range(40)]
    assert all(prompts(model).count(f"<{i}>") == 1 for i in range(12))
    assert 41 + 4 <= model.count <= 41 + 8


async def test_a_long_wait_for_a_rate_limit_is_handed_back(open_app, hub, model, monkeypatch):
    async def script(request):
        await until(lambda: model.count >= 2)
        return Error(429, headers={"retry-after": "1"}) if request.number <= 2 else request.prompt

    monkeypatch.setattr("fanfold.limits.DEFER_SECONDS", 0.2)
    app, model.script = await open_app(max_parallelism=2), script
    status = await app.run(plan(EACH), list(range(6)))
    assert (status["counts"]["completed"], model.count) == (6, 8)
    log = await app.store.logs.read(
        status["workflow_id"], events=["node_deferred", "node_completed"]
    )
    # After the pause the items go one at a time, so a slow one may have the next handed back too.
    deferred = takewhile(lambda entry: entry["event"] == "node_deferred", log)
    assert {entry["node_id"] for entry in deferred} == {"each[0]", "each[1]"}

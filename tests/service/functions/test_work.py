"""Runs, and the timers that keep them."""

import asyncio

import pytest

from fanfold.errors import StoreError
from tests.support import ask, call, plan, until


@pytest.mark.slow
async def test_a_partitioned_map_and_its_reduce_replay_from_history(open_host, model, hub):
    host = await open_host()
    tasks = (
        ask("map", "${item}!", for_each="${input}"),
        ask("sum", "${items}", reduce="${map.result}"),
    )
    started = await host.request("POST", "runs", {"plan": plan(*tasks), "input": list(range(260))})
    status = await host.app.wait(started.json()["workflow_id"], 90)
    assert status["runtime_status"] == "Completed"
    texts = [entry["result"]["text"] for entry in status["output"]["results"]["map"]]
    assert texts == [f"re: {n}!" for n in range(260)]
    assert len(model.requests) == 261
    assert len(hub.histories) > 1


async def test_upkeep_launches_a_run_that_was_stored_and_never_scheduled(open_host):
    host = await open_host()
    with pytest.raises(StoreError, match="no Durable client"):
        await host.app.start(plan(call("a", "echo")))
    await host.invoke("fanfold-upkeep", {})

    async def completed():
        return [run["runtime_status"] for run in await host.app.runs()] == ["Completed"]

    await until(completed)


async def test_upkeep_gives_the_notifications_that_are_still_owed(open_host, model):
    host = await open_host()
    await host.invoke("fanfold-upkeep", {})
    run_id = await host.app.start(plan(call("a", "echo")), session="s")
    await host.app.wait(run_id, 30)
    await host.app.store.runs.update(run_id, lambda run: run.but(notification="owed", in_chat=True))
    await host.invoke("fanfold-upkeep", {})
    await until(lambda: host.app.store.chats.last("main", "s", 9))
    assert len(model.requests) == 1


async def test_retention_is_a_timer_once_it_is_asked_for(open_host):
    assert "fanfold-retention" not in (await open_host()).bindings
    host = await open_host(FANFOLD_RETENTION="PT1S")
    started = await host.request("POST", "runs", {"plan": plan(call("a", "echo"))})
    await host.app.wait(started.json()["workflow_id"], 30)
    await asyncio.sleep(1)
    await host.invoke("fanfold-retention", {})
    assert await host.app.runs() == []

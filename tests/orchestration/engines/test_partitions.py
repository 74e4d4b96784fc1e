import asyncio
import re
from collections import Counter

import pytest

from fanfold.testing import Error, Reply
from tests.scripts import (
    CONTINUE,
    holding,
    markers,
    prompts,
    reached,
    refusing,
    results,
    resumed,
)
from tests.support import ask, plan, until

FIRST = ask("first", "a<${item}>", for_each="${input}")
SECOND = ask("second", "b${item.result.text}", for_each="${first.result}")
ALL = ask("all", "${items}", "writer", reduce="${second.result}")

small = pytest.mark.usefixtures("small_partitions")


def items(count):
    return list(range(count))


@pytest.mark.slow
async def test_a_large_map_is_cut_into_instances_with_short_histories(app, hub, model):
    model.script = lambda request: "".join(markers(request.prompt))
    status = await app.run(plan(FIRST, SECOND, ALL), items(260))
    assert markers(results(status)["all"]["text"]) == [f"<{i}>" for i in range(260)]
    assert model.count == 521
    assert len(hub.histories) > 4
    for name, events in hub.histories.items():
        assert re.fullmatch(rf"{status['workflow_id']}\.1(\.\d+)?", name)
        assert sum(event.HasField("taskScheduled") for event in events) <= 2 * (64 + 1)


@small
@pytest.mark.parametrize("most", [1, 5, 48])
async def test_max_parallelism_is_reached_and_kept_across_partitions(open_app, model, most):
    async def script(request):
        await until(lambda: model.peak >= most, timeout=20)
        await asyncio.sleep(0.005)
        return "ok"

    model.script = script
    config = {"agents.config.yaml": "model: m\nmodels: {m: {max_concurrency: 100}}"}
    app = await open_app(config, max_parallelism=most)
    assert (await app.run(plan(FIRST), items(max(20, most + 16))))["runtime_status"] == "Completed"
    assert model.peak == most


@small
async def test_a_busy_branch_does_not_leave_partitions_with_one_slot_each(app, hub):
    busy = [ask(f"busy{i}", "x") for i in range(40)]
    await app.run(plan(*busy, FIRST), items(32))
    assert min(map(int, re.findall(r'slots\\": (\d+)', str(hub.histories)))) >= 4


@small
async def test_an_item_reaches_the_next_map_while_its_neighbour_is_held(app, model):
    model.script = holding(held := {"a<1>"})
    run = await app.start(plan(FIRST, SECOND), items(24))
    await until(lambda: reached(app, run, completed=46))
    assert "ba<1>" not in prompts(model)
    held.clear()
    assert (await app.wait(run))["counts"]["completed"] == 48


@small
async def test_max_tokens_holds_across_partitions_and_nothing_is_bought_twice(open_app, model):
    app = await open_app(max_tokens=2000, max_parallelism=4)
    model.script = lambda request: Reply("ok", usage=(90, 10))
    status = await app.run(plan(FIRST), items(40))
    assert status["error"]["code"] == "workflow_token_limit_exceeded"
    assert 17 <= model.count <= 20
    assert (await resumed(app, status, max_tokens=5000))["runtime_status"] == "Completed"
    assert model.count == 40


@small
async def test_a_failure_drains_the_other_partitions_and_keeps_their_work(open_app, hub, model):
    app = await open_app(max_parallelism=4)
    held = {"a<8>", "a<16>", "a<24>"}
    hold = holding(held)

    async def script(request):
        if request.prompt != "a<0>":
            return await hold(request)
        await until(lambda: model.count == 4)
        return Error(400)

    def told():
        return sum(e.HasField("eventRaised") for each in hub.histories.values() for e in each)

    model.script = script
    run = await app.start(plan(FIRST), items(64))
    await until(lambda: told() == 3)
    held.clear()
    status = await app.wait(run)
    assert (status["runtime_status"], status["error"]["node_id"]) == ("Failed", "first[0]")
    assert (model.count, status["counts"]["completed"]) == (4, 3)


@small
@pytest.mark.parametrize("stop", ["cancel", "terminate", "suspend"])
async def test_a_stop_interrupts_every_partition(open_app, hub, model, stop):
    app = await open_app(max_parallelism=4)
    model.script = holding({f"a<{i}>" for i in range(64)})
    run = await app.start(plan(FIRST), items(64))
    await until(lambda: model.count == 4)
    await getattr(app, stop)(run)
    await until(lambda: hub.idle)
    assert model.count == 4

    async def logged():
        return len([entry async for entry in app.logs(run, events=["node_interrupted"])]) == 4

    await until(logged)  # A log entry is written a moment later.


@small
async def test_a_resume_buys_only_what_failed_and_what_follows_it(app, model):
    model.script = refusing(bad := {"a<3>", "ba<20>"})
    tasks = (FIRST | {"execution": CONTINUE}, SECOND | {"execution": CONTINUE})
    status = await app.run(plan(*tasks), items(24))
    assert (status["partial"], status["counts"]["failed"]) == (True, 3)
    bad.clear()
    model.requests.clear()
    assert (await resumed(app, status))["counts"]["completed"] == 48
    assert Counter(prompts(model)) == Counter(["a<3>", "ba<3>", "ba<20>"])

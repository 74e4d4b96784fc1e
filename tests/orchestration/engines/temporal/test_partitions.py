"""A partition's scheduler runs in a worker, and keeps the rules of the run's own."""

import asyncio
from collections import Counter

import pytest

from fanfold.testing import Error, Reply
from tests.scripts import CONTINUE, holding, prompts, reached, refusing, resumed
from tests.support import ask, plan, until

FIRST = ask("first", "a<${item}>", for_each="${input}")
SECOND = ask("second", "b${item.result.text}", for_each="${first.result}")

pytestmark = pytest.mark.usefixtures("small_partitions")


@pytest.mark.parametrize(("slots", "capacity"), [(1, 64), (5, 64), (48, 64), (32, 12)])
async def test_the_limits_of_the_run_and_the_worker_are_reached_and_kept(
    open_app, model, slots, capacity
):
    async def script(request):
        await until(lambda: model.peak >= min(slots, capacity), timeout=20)
        await asyncio.sleep(0.005)
        return "ok"

    model.script = script
    app = await open_app(max_parallelism=slots, max_activities=capacity)
    status = await app.run(plan(FIRST), list(range(max(20, 2 * slots))))
    assert (status["runtime_status"], model.peak) == ("Completed", min(slots, capacity))


async def test_another_branch_gets_its_turn_before_the_map_ends(open_app, model):
    app = await open_app(max_parallelism=2)
    other = [ask("one", "one"), ask("two", "two", depends_on=["one"])]
    await app.run(plan(FIRST, *other), list(range(80)))
    assert prompts(model).index("two") < 60


async def test_max_tokens_holds_and_nothing_is_bought_twice(open_app, model):
    app = await open_app(max_tokens=2000, max_parallelism=4)
    model.script = lambda request: Reply("ok", usage=(90, 10))
    status = await app.run(plan(FIRST), list(range(40)))
    assert status["error"]["code"] == "workflow_token_limit_exceeded"
    assert 17 <= model.count <= 20
    assert (await resumed(app, status, max_tokens=5000))["runtime_status"] == "Completed"
    assert model.count == 40


async def test_an_item_is_retried_within_its_partition(app):
    retry = {"retry": {"max_attempts": 2, "backoff": {"initial": "PT0.1S"}}} | CONTINUE
    flaky = {"id": "flaky", "type": "tool", "tool": "fail", "args": {"kind": "${item}"}}
    run = await app.start(
        plan(flaky | {"for_each": "${input}", "execution": retry}), ["retryable"] * 20
    )
    await app.settle(run)
    assert (await app.store.nodes.get(run, "flaky", 19)).attempt == 2


async def test_a_failure_drains_the_other_partitions_and_keeps_their_work(
    open_app, model, caplog, no_heartbeats
):
    caplog.set_level("INFO", "fanfold")
    app = await open_app(max_parallelism=2)
    hold = holding(held := {"a<8>"})

    async def script(request):
        if request.prompt != "a<0>":
            return await hold(request)
        await until(lambda: model.count == 2)
        return Error(400)

    model.script = script
    run = await app.start(plan(FIRST), list(range(64)))
    await until(lambda: "activity_draining" in caplog.text)
    held.clear()
    status = await app.wait(run)
    assert (status["runtime_status"], status["error"]["node_id"]) == ("Failed", "first[0]")
    assert (model.count, status["counts"]["completed"]) == (2, 1)


async def test_a_cancel_interrupts_every_partition(open_app, model, no_heartbeats):
    app = await open_app(max_parallelism=4)
    model.script = holding({f"a<{i}>" for i in range(64)})
    run = await app.start(plan(FIRST), list(range(64)))
    await until(lambda: model.count == 4)
    await app.cancel(run)
    await app.history(run)
    assert model.count == 4


@pytest.mark.parametrize("end", ["terminate", "cancel"])
async def test_a_workflow_that_is_ended_in_temporal_buys_no_more_items(
    open_app, model, caplog, no_heartbeats, end
):
    caplog.set_level("INFO", "fanfold")
    app = await open_app(max_parallelism=4)
    model.script = holding(held := {f"a<{i}>" for i in range(64)})
    run = await app.start(plan(FIRST), list(range(64)))
    await until(lambda: model.count == 4)
    await getattr(await app.workflow(run), end)()
    await until(lambda: caplog.text.count("activity_draining") == 2)
    held.clear()
    await until(lambda: reached(app, run, completed=4, running=0))
    assert model.count == 4


async def test_a_resume_buys_only_what_failed_and_what_follows_it(app, model):
    model.script = refusing(bad := {"a<3>", "ba<20>"})
    tasks = (FIRST | {"execution": CONTINUE}, SECOND | {"execution": CONTINUE})
    status = await app.run(plan(*tasks), list(range(24)))
    bad.clear()
    model.requests.clear()
    assert (await resumed(app, status))["counts"]["completed"] == 48
    assert Counter(prompts(model)) == Counter(["a<3>", "ba<3>", "ba<20>"])


@pytest.mark.parametrize(("grace", "repeated"), [(30, 0), (0, 4)])
async def test_a_stopping_worker_hands_its_partitions_on(open_app, model, caplog, grace, repeated):
    caplog.set_level("INFO", "fanfold")
    model.script = holding(held := {f"a<{i}>" for i in range(32)})
    app = await open_app(max_parallelism=4, grace=grace)
    run = await app.start(plan(FIRST), list(range(32)))
    await until(lambda: model.count == 4)
    closing = asyncio.ensure_future(app.close())
    await until(lambda: caplog.text.count("activity_draining") == 2 if grace else closing.done())
    held.clear()
    await closing
    assert model.count == 4
    app = await open_app(max_parallelism=4)
    await until(lambda: reached(app, run, completed=32))
    assert model.count == 32 + repeated

"""What Temporal keeps of a run is short, holds nothing private, and replays."""

import pytest
from temporalio.client import WorkflowHistory
from temporalio.worker import Replayer, UnsandboxedWorkflowRunner

from fanfold.orchestration.engines.temporal.workflow import RunWorkflow
from fanfold.testing import Error
from tests.orchestration.engines.temporal.record import HISTORIES
from tests.scripts import markers, prompts, results
from tests.support import ask, call, plan, until

EACH = ask("each", "<${item}>", for_each="${input}")
ALL = ask("all", "${items}", "writer", reduce="${each.result}")
NARROW = {"agents.config.yaml": "model: m\nmodels: {m: {max_input_tokens: 1000}}"}
ENGINE = "fanfold.orchestration.engines.temporal"


@pytest.fixture
def model(model):
    model.script = lambda request: "".join(markers(request.prompt))
    return model


@pytest.fixture
def short_histories(monkeypatch):
    monkeypatch.setattr(f"{ENGINE}.engine.HISTORY_EVENTS", 40)


def numbered(count):
    return [f"<{index}>" for index in range(count)]


def long_items(count):
    """With NARROW, each is a batch by itself."""
    return [marker + " word" * 400 for marker in numbered(count)]


@pytest.mark.slow
async def test_the_items_of_a_large_map_add_nothing_to_the_history(app, model):
    status = await app.run(plan(EACH, ALL), list(range(400)))
    assert markers(results(status)["all"]["text"]) == numbered(400)
    assert model.count == 401
    assert len((await app.history(status["workflow_id"])).events) < 120


@pytest.mark.parametrize("grouping", [{}, {"group_by": "${item}"}], ids=["calls", "groups"])
async def test_a_run_goes_on_in_one_activity_once_its_history_is_full(
    open_app, model, short_histories, grouping
):
    app = await open_app(NARROW, max_parallelism=4)
    reduce = ask("all", "${items}", "writer", reduce="${input}", **grouping)
    status = await app.run(plan(reduce), long_items(60))
    assert list(dict.fromkeys(markers(str(results(status))))) == numbered(60)
    assert len(set(prompts(model))) == model.count >= 60
    assert len((await app.history(status["workflow_id"])).events) < 100


async def test_a_reduce_with_too_many_batches_to_list_goes_there_at_once(open_app, monkeypatch):
    monkeypatch.setattr(f"{ENGINE}.activities.REPLY_BYTES", 200)
    app = await open_app(NARROW)
    status = await app.run(plan(ALL | {"reduce": "${input}"}), long_items(40))
    assert markers(results(status)["all"]["text"]) == numbered(40)
    assert len((await app.history(status["workflow_id"])).events) < 35


async def test_that_activity_takes_answers_and_a_cancel(open_app, short_histories):
    app = await open_app(max_parallelism=2)
    first = {"id": "first", "type": "approval", "prompt": "Go?", "depends_on": ["each"]}
    second = first | {"id": "second", "depends_on": ["first"]}
    run = await app.start(plan(EACH, first, second), list(range(20)))
    (request,) = await until(lambda: app.pending(run))
    await app.respond(run, request.request_id, {"approved": True})

    async def asked_again():
        return [each.node_id for each in await app.pending(run)] == ["second"]

    await until(asked_again)
    await app.cancel(run)
    assert "fanfold_drive" in (await app.history(run)).to_json()
    assert (await app.status(run))["runtime_status"] == "Canceled"


async def test_a_long_wait_is_one_timer(app):
    run = await app.start(plan({"id": "pause", "type": "wait", "duration": "PT20H"}))
    workflow = await app.workflow(run)

    async def timers():
        events = (await workflow.fetch_history()).events
        return [e.timer_started_event_attributes for e in events if "TIMER_STARTED" in str(e)]

    (timer,) = await until(timers)
    assert timer.start_to_fire_timeout.seconds > 19 * 3600
    await app.cancel(run)
    assert len((await app.history(run)).events) < 30


async def test_history_holds_no_input_result_or_provider_text(app, model, small_partitions):
    model.script = lambda r: Error(400, "private cause") if "19" in r.prompt else "private result"
    each = ask("each", "private task ${item}", for_each="${input}")
    tool = call("tool", "fail", execution={"continue_on_error": True})
    status = await app.run(plan(each, tool), [f"private {i}" for i in range(20)])
    history = str((await app.history(status["workflow_id"])).events)
    assert status["error"]["code"] in history
    assert "private" not in history


@pytest.mark.parametrize("file", sorted(HISTORIES.glob("*.json")), ids=lambda file: file.stem)
async def test_a_recorded_history_replays(file):
    """Otherwise an upgrade would suspend the runs in flight."""
    replayer = Replayer(workflows=[RunWorkflow], workflow_runner=UnsandboxedWorkflowRunner())
    history = WorkflowHistory.from_json(file.stem, file.read_text())
    assert len(history.events) > 30
    assert not (await replayer.replay_workflow(history)).replay_failure

"""What Temporal Cloud would bill, as the development server counts it."""

import asyncio

import pytest

from tests.support import ask, plan, until
from tests.temporal import METERED

EACH = ask("each", "${item}", for_each="${input}")


@pytest.fixture
def env(env):
    return env | {"TEMPORAL_NAMESPACE": METERED}


@pytest.mark.slow
async def test_a_call_is_one_action_and_following_a_run_is_none(
    open_app, model, temporal, monkeypatch, small_partitions
):
    async def slow(request):
        await asyncio.sleep(1)
        return "ok"

    monkeypatch.setattr("fanfold.orchestration.engines.distributed.engine.RECHECK", 0)
    monkeypatch.setattr("fanfold.service.app.WAIT_POLL", 0.1)
    model.script, app = slow, await open_app(max_parallelism=40)
    large = EACH | {"id": "large", "for_each": "${input.large}"}
    small = EACH | {"id": "small", "for_each": "${input.small}"}
    pause = {"id": "pause", "type": "wait", "duration": "PT1S"}
    given = {"large": list(range(30)), "small": list(range(8))}
    assert (await app.run(plan(large, small, pause), given))["runtime_status"] == "Completed"

    # The run, each map and the wait take two activities, and the large map has five partitions.
    activities = 4 * 2 + 8 + 5
    await until(lambda: temporal.actions()["command_ScheduleActivityTask"] >= activities)
    assert temporal.actions() == {
        "grpc_StartWorkflowExecution": 1,
        "command_ScheduleActivityTask": activities,
        "command_StartTimer": 1,
    }

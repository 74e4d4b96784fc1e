import time

import pytest

from fanfold import App
from fanfold.orchestration.engines import driver
from tests.scripts import holding, reached
from tests.support import ask, plan, until, write_app


@pytest.fixture
def jump(monkeypatch):
    real = time.time
    monkeypatch.setattr(driver, "NAP", 0.05)
    return lambda hours: monkeypatch.setattr(time, "time", lambda: real() + hours * 3600)


@pytest.mark.parametrize("hours", [-5, 5])
async def test_a_call_does_not_time_out_because_the_clock_jumped(tmp_path, model, jump, hours):
    model.script = holding(held := {"a"})
    async with App(write_app(tmp_path), env=model.env) as app:
        run = await app.start(plan(ask("a", "a", execution={"timeout": "PT1M"})))
        await until(lambda: model.count)
        jump(hours)
        assert (await app.wait(run, timeout=0.1))["runtime_status"] == "Running"
        held.clear()
        assert (await app.wait(run))["runtime_status"] == "Completed"


async def test_a_wait_follows_the_wall_clock_as_after_a_laptops_sleep(tmp_path, jump):
    async with App(write_app(tmp_path)) as app:
        run = await app.start(plan({"id": "w", "type": "wait", "duration": "PT1H"}))
        await until(lambda: reached(app, run, running=1))
        jump(-2)
        assert (await app.wait(run, timeout=0.2))["runtime_status"] == "Running"
        jump(2)
        assert (await app.wait(run))["runtime_status"] == "Completed"

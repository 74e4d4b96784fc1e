from contextlib import AsyncExitStack

import pytest

from tests.support import write_app
from tests.temporal import TemporalApp


@pytest.fixture(autouse=True)
def quick_descriptions(monkeypatch):
    monkeypatch.setattr("fanfold.orchestration.engines.temporal.liveness.POLL", 0.1)


@pytest.fixture
def no_heartbeats(monkeypatch):
    """None falls due within a test, so no news can come in the reply to one."""
    monkeypatch.setattr("fanfold.orchestration.engines.temporal.engine.SILENCE", 3600)


@pytest.fixture
def env(temporal, model):
    return model.env | temporal.new_env()


@pytest.fixture
async def open_app(env, tmp_path):
    async with AsyncExitStack() as stack:

        async def open_app(files=None, *, max_activities=64, grace=0, **settings):
            root = write_app(tmp_path, files, **settings)
            app = TemporalApp(root, env=env, max_activities=max_activities, grace=grace)
            return await stack.enter_async_context(app)

        yield open_app

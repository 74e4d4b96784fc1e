from contextlib import AsyncExitStack
from datetime import timedelta

import pytest
from durabletask.task import RetryPolicy

from tests.hub import DurableApp
from tests.support import write_app


@pytest.fixture
async def open_app(hub, model, tmp_path):
    async with AsyncExitStack() as stack:

        async def open_app(files=None, *, max_activities=64, grace=0, **settings):
            root = write_app(tmp_path, files, **settings)
            env = model.env | hub.env
            app = DurableApp(root, env=env, max_activities=max_activities, grace=grace)
            return await stack.enter_async_context(app)

        yield open_app


@pytest.fixture
async def app(open_app):
    return await open_app()


@pytest.fixture
def small_partitions(monkeypatch):
    """Over 16 items make partitions of at most 8, so that a test needs dozens and not hundreds."""
    monkeypatch.setattr("fanfold.orchestration.scheduler.partitions.PARTITION_ABOVE", 16)
    monkeypatch.setattr("fanfold.orchestration.scheduler.partitions.PARTITION_SIZE", 8)


@pytest.fixture
def quick_retries(monkeypatch):
    quick = RetryPolicy(first_retry_interval=timedelta(seconds=0.02), max_number_of_attempts=4)
    monkeypatch.setattr("fanfold.orchestration.engines.durable.orchestrator.RETRIES", quick)

import pytest

from fanfold import App
from tests.answers.jobs import JOB, analyst, erring
from tests.support import write_app


@pytest.fixture
async def app(tmp_path, model):
    async with App(write_app(tmp_path, analyst()), env=model.env) as app:
        yield app


@pytest.fixture
def run(app, model):
    async def run(rows, job=JOB, script=None, **errors):
        model.script = script or erring(**errors)
        return (await app.run(job, rows))["workflow_id"]

    return run

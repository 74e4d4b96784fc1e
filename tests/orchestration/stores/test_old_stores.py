"""What users stored with any release opens whole, and its work goes on."""

import json
import shutil
from pathlib import Path

import pytest

from fanfold import App
from fanfold.orchestration.stores.sql.migrations import MIGRATIONS
from fanfold.service.coordinator import Coordinator
from fanfold.service.queues.embedded import EmbeddedQueue
from tests.scripts import prompts
from tests.support import write_app

FIXTURES = Path(__file__).with_name("fixtures")
QUEUE = "trigger: {type: queue_trigger, args: {queue_name: jobs}}\n"


async def contents(app):
    runs = {
        run: {
            "status": await app.status(run),
            "plan": await app.plan(run),
            "log": [entry["event"] async for entry in app.logs(run)],
        }
        for run in (listed["workflow_id"] for listed in await app.runs())
    }
    return {"runs": runs, "chat": await Coordinator(app).history("main", "session")}


def within(old, new):
    """A later version may add fields."""
    if isinstance(old, dict):
        return {key: within(value, new[key]) for key, value in old.items()}
    return new


@pytest.mark.parametrize("version", range(1, len(MIGRATIONS) + 1))
async def test_a_store_of_each_version_opens_and_resumes(version, tmp_path, model):
    (tmp_path / ".fanfold").mkdir()
    shutil.copy(FIXTURES / f"{version}.db", tmp_path / ".fanfold/fanfold.db")
    held = json.loads((FIXTURES / f"{version}.json").read_text())
    async with App(write_app(tmp_path, keys=QUEUE), env=model.env) as app:
        assert within(held, await contents(app)) == held
        [message] = await EmbeddedQueue(app.store.database, "jobs").receive(5)
        assert message.body == b'{"kept": true}'

        # Digests are part of the format: if they changed, finished work would be bought again.
        await app.resume(run := app.run_id("partial", "main"))
        assert (await app.wait(run))["counts"]["completed"] == 8
        assert (prompts(model)[:2], model.count) == (["bad", "then re: bad"], 3)

"""Workers share a run's stored replies."""

import pytest

from tests.scripts import results
from tests.support import ask, plan


@pytest.fixture
def model(model, monkeypatch):
    monkeypatch.setattr(type(model), "env", model.env | {"FANFOLD_REUSE": "true"})
    model.script = lambda request: f"answer {request.number}"
    return model


async def test_no_two_workers_give_out_the_same_vote(open_app, model):
    async def votes(task, count):
        status = await app.run(plan(ask(task, "vote", for_each="${input}")), [0] * count)
        return {entry["result"]["text"] for entry in results(status)[task]}

    for _ in range(3):
        app = await open_app(max_activities=4)
    first, more = await votes("first", 30), await votes("more", 40)
    assert (len(first), len(more), model.count, first < more) == (30, 40, 40, True)

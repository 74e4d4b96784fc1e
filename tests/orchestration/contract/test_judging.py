"""Marks and tuning, on every engine and store."""

import pytest

from fanfold.service.results.marks import delete_marks
from tests.answers.jobs import EXPECT, KEYED, analyst, erring, tickets


@pytest.mark.durability
async def test_marks_outlive_their_run(open_app, model):
    app, model.script = await open_app(analyst()), erring(wrong={1})
    await app.mark((await app.run(KEYED, tickets(2)))["workflow_id"], {0: True, 1: False})
    assert await app.prune(0) == 1
    score = await app.score((await app.run(KEYED, tickets(2)))["workflow_id"])
    assert (score["checked"], score["right"]) == (2, 1)
    await delete_marks(app.store)
    assert await app.marks() == []


async def test_workers_try_a_setting_in_place_of_the_specialists_own(open_app, model):
    app, model.script = await open_app(analyst()), erring()
    found = await app.tune(KEYED, tickets(4), expect=EXPECT, max_cost=1)
    efforts = {request.body.get("reasoning_effort") for request in model.requests}
    assert (efforts, found["tried"][1]["cost"] < found["tried"][0]["cost"]) == (
        {None, "none"},
        True,
    )

"""Reuse and budgets over HTTP."""

import json

from tests.service.http.conftest import KEYS
from tests.support import ask, plan

ONE = plan(ask("one", "question"))
REUSING = KEYS | {"FANFOLD_REUSE": "true"}


async def test_a_run_can_be_started_fresh(serve, model):
    site = await serve(env=REUSING)
    for fresh, calls in ((False, 1), (False, 1), (True, 2)):
        reply = await site.user.post("/runs", json={"plan": ONE, "fresh": fresh})
        await site.app.wait(reply.json()["workflow_id"])
        assert model.count == calls


async def test_runs_of_a_named_workflow_belong_to_no_chat_and_so_share_replies(serve, model):
    site = await serve({"workflows/daily.yaml": json.dumps(ONE)}, env=REUSING)
    for fresh, calls in ((False, 1), (False, 1), (True, 2)):
        how = {"waitForResponse": True, "fresh": fresh}
        reply = await site.user.post("/workflow/daily/run", json={}, params=how)
        assert (reply.status_code, model.count) == (200, calls)


async def test_only_the_admin_raises_max_cost(serve):
    site = await serve(max_cost=0.0000001)
    run = await site.run(plan(ask("each", "${item}", for_each=[1, 2])))
    path = f"/runs/{run}/resume"
    assert (await site.user.post(path, json={"max_cost": 1})).status_code == 403
    assert (await site.admin.post(path, json={"max_cost": 1})).json()["max_cost"] == 1
    assert (await site.app.wait(run))["runtime_status"] == "Completed"

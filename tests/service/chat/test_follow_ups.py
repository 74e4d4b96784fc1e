"""A coordinator tries a job before it pays for it, and builds on what it has paid for."""

import json

from fanfold.testing import Error
from tests.service.chat.test_chat import start, use
from tests.service.helpers import coordinates, planner
from tests.support import ask, plan, query

KIND = {"type": "object", "properties": {"kind": {"type": "string"}}}
LABEL = ask("label", "label ${item.text}", for_each="${input}", response_schema=KIND)
TICKETS = [{"id": n, "text": f"ticket {n} " + "word " * 50} for n in range(300)]


def labeller(request):
    return {"kind": "billing" if int(request.prompt.split()[2]) % 3 == 0 else "other"}


async def test_a_trial_shows_its_answers_its_cost_and_the_whole_plan(open_app, model):
    gate = {"id": "gate", "type": "approval", "prompt": "Go?", "depends_on": ["label"]}
    app, model.script = await open_app(), planner(plan(LABEL, gate) | {"sample": 5}, labeller)
    await app.wait(trial := await start(app, input=TICKETS))
    told = await use(app, model, "get_workflow_status", workflow_id=trial)

    assert (told["usage"]["bought_replies"], told["trial"]["projection"]["calls"]) == (5, 300)
    assert told["trial"]["projection"]["cost"] > 50 * told["usage"]["cost"] > 0
    rows = told["tasks"]["label"]["first"]
    assert [row["result"]["data"]["kind"] == "billing" for row in rows] == [
        row["source"]["id"] % 3 == 0 for row in rows
    ]
    assert (len(rows), told["plan"]) == (5, plan(LABEL, gate))
    assert "reference" not in told["tasks"]["label"]


async def test_a_follow_up_buys_nothing_and_a_large_map_is_told_in_a_few_rows(open_app, model):
    app, model.script = await open_app(), planner(plan(LABEL), labeller)
    await app.wait(first := await start(app, input=TICKETS, file="tickets.csv"))
    told = await use(app, model, "get_workflow_status", workflow_id=first)
    task = told["tasks"]["label"]
    assert len(json.dumps(told)) < 3_000
    assert task["shape"] == (
        '[300 x {"source": {"id": number, "text": string}, "result": {"data": {"kind": string}}}]'
    )

    count = query("n", "SELECT count(*) n FROM r WHERE result.data.kind = 'billing'")
    model.script = planner(plan(count | {"from": {"r": task["reference"]}}), lambda _: Error(400))
    status = await app.wait(await start(app, "Of those, only billing"))
    assert (status["output"]["results"]["n"], status["input_file"]) == ([{"n": 100}], None)
    assert sum(not coordinates(request) for request in model.requests) == 300


async def test_a_waiting_run_tells_what_approving_will_cost(open_app, model):
    gate = {"id": "gate", "type": "approval", "prompt": "Go?"}
    app = await open_app()
    run = await app.start(plan(gate, LABEL | {"depends_on": ["gate"]}), TICKETS, session="s")
    await app.settle(run, asked=True)
    [pending] = (await use(app, model, "get_workflow_status", workflow_id=run))["pending"]
    assert pending["if_approved"]["specialist_calls"] == {"least": 300, "most": 300}

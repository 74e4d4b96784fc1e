"""Runs the plan with a scripted model: no key and no network. Run it with `pytest`."""

import asyncio
from pathlib import Path

from fanfold import App, read_data
from fanfold.testing import Call, ScriptedModel

HERE = Path(__file__).parent


def script(request):
    if "get_customer" not in request.tools:
        return request.prompt
    if not request.tool_results:
        return Call("get_customer", name=request.prompt.removeprefix("From ").split(":")[0])
    if "charged" in request.prompt or "invoice" in request.prompt:
        return {"topic": "billing", "urgency": "now", "problem": "A wrong bill."}
    return {"topic": "bug", "urgency": "later", "problem": "Something else."}


async def run_plan(env):
    async with App(HERE, env=env) as app:
        return await app.run(read_data(HERE / "plan.yaml"), read_data(HERE / "tickets.csv"))


def test_tickets_are_counted_and_each_reaches_its_briefing(tmp_path):
    with ScriptedModel(script) as model:
        status = asyncio.run(run_plan(model.env | {"FANFOLD_HOME": str(tmp_path)}))

    results = status["output"]["results"]
    assert results["counts"] == [
        {"topic": "bug", "tickets": 4, "urgent": 0},
        {"topic": "billing", "tickets": 2, "urgent": 2},
    ]
    briefings = {each["group"]: each["result"]["text"] for each in results["briefings"]}
    assert "T-1 (now)" in briefings["billing"] and "T-5 (now)" in briefings["billing"]
    assert any("business" in result for each in model.requests for result in each.tool_results)

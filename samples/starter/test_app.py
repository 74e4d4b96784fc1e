"""Runs the plan with a scripted model: no key and no network. Run it with `pytest`."""

import asyncio
from pathlib import Path

from stand_in import script

from fanfold import App, read_data
from fanfold.testing import ScriptedModel

HERE = Path(__file__).parent


async def run_plan(env):
    async with App(HERE, env=env) as app:
        return await app.run(read_data(HERE / "plan.yaml"), read_data(HERE / "tickets.csv"))


def test_tickets_are_counted_and_each_reaches_its_briefing(tmp_path):
    with ScriptedModel(script) as model:
        status = asyncio.run(run_plan(model.env | {"FANFOLD_HOME": str(tmp_path)}))

    results = status["output"]["results"]
    assert results["counts"][0] == {"topic": "bug", "tickets": 6, "urgent": 1}
    assert sum(row["tickets"] for row in results["counts"]) == 20
    briefings = {each["group"]: each["result"]["text"] for each in results["briefings"]}
    assert "T-1 (now)" in briefings["billing"] and "T-5 (later)" in briefings["billing"]
    assert any("business" in result for each in model.requests for result in each.tool_results)

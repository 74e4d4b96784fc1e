"""A server takes up edits to its folder."""

import pytest

from fanfold.service.triggers import queues
from tests.scripts import holding, published, reached
from tests.service.helpers import DELIVER, QUEUE, planner
from tests.support import MAIN, ask, call, plan, specialist, until, write_app

TOOL = 'import fanfold\n@fanfold.workflow_tool\ndef mine(args):\n    "Mine."\n    return %s\n'


async def test_a_resume_runs_the_fixed_tool_and_a_broken_edit_leaves_the_last_good_one(serve):
    site = await serve({"tools/mine.py": TOOL % "1 / 0"})
    run = await site.run(plan(call("a", "mine")))
    (site.app.root / "tools/mine.py").write_text(TOOL % "'fixed'")
    await site.user.post(f"/runs/{run}/resume")
    assert (await site.app.wait(run))["output"]["results"] == {"a": "fixed"}

    (site.app.root / "tools/mine.py").write_text(TOOL % "(")
    again = await site.run(plan(call("a", "mine")))
    assert (await site.app.status(again))["output"]["results"] == {"a": "fixed"}
    [problem] = (await site.get("/health"))["edit_problems"]
    assert problem["path"].startswith("tools/mine.py:5")


async def test_what_a_tool_writes_into_the_folder_reloads_nothing(site):
    catalog = site.app.catalog
    for _ in range(2):
        await site.run(plan(call("a", "publish")))
    assert site.app.catalog is catalog


async def test_edited_routes_keys_triggers_and_mcp_tools_are_served(serve, model):
    site = await serve()
    assert (await site.user.get("/agents/main/history")).status_code == 200
    keys = "builtin_endpoints: {chat_api: true, mcp: true, http_auth: admin}\n"
    write_app(site.app.root, {"main.agent.md": MAIN.format(workflows="", keys=keys)})
    ping = {"jsonrpc": "2.0", "id": 1, "method": "ping"}
    assert (
        await site.admin.post(f"{site.origin}/runtime/webhooks/mcp", json=ping)
    ).status_code != 404
    assert (await site.user.get("/agents/main/history")).status_code == 403

    model.script = planner(DELIVER)
    write_app(site.app.root, keys=QUEUE)
    await until(lambda: site.app.catalog.agents["main"].trigger)
    await queues.send(site.app, "jobs", b"7")
    assert (await until(lambda: published(site.app)))[0]["got"] == 7


@pytest.mark.parametrize("name", ["agents/b.claude.md", "lib/rules.py"])
async def test_every_file_that_the_app_was_loaded_from_is_followed(serve, name):
    text = "LIMIT = 1\n" if name.endswith(".py") else specialist("extra")
    site = await serve(
        {"lib/rules.py": "", name: text, "tools/mine.py": "import lib.rules\n" + TOOL % "1"}
    )
    catalog = site.app.catalog
    (site.app.root / name).write_text(text + "\n")
    await until(lambda: site.app.catalog is not catalog)


async def test_a_models_limit_holds_across_an_edit(serve, model):
    site = await serve({"agents.config.yaml": "model: m\nmodels: {m: {max_concurrency: 2}}"})
    model.script = holding(held := {"a"})
    runs = []
    for words in ("", "Be brief."):
        (site.app.root / "analyst.agent.md").write_text(specialist("analyst") + words)
        site.app.take_up_edits()
        runs.append(await site.app.start(plan(ask("a", "a", for_each=[1, 2, 3]))))
        await until(lambda: reached(site.app, runs[-1], running=3))
    await until(lambda: model.count >= 2)
    held.clear()
    assert [(await site.app.wait(run))["counts"]["completed"] for run in runs] == [3, 3]
    assert model.peak == 2

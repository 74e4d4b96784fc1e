"""The app's files change while one of its runs is stored."""

import pytest

from fanfold import App, Invalid
from tests.scripts import holding, reached, results
from tests.support import MAIN, ask, call, plan, specialist, until, write_app

PLAN = plan(ask("a", "a"), ask("b", "b", "writer", depends_on=["a"]))
WITHOUT_WRITER = MAIN.format(workflows="", keys="").replace("    - agent: writer\n", "")


@pytest.fixture
async def run(tmp_path, model):
    """Its process went away with `a` done and `b` in flight."""
    model.script = holding(held := {"b"})
    async with App(write_app(tmp_path), env=model.env) as app:
        tasks = plan(*PLAN["tasks"], call("c", "echo", depends_on=["b"]))
        run = await app.start(tasks)
        await until(lambda: model.count == 2 and reached(app, run, completed=1))
    held.clear()
    return run


async def test_a_changed_agent_does_only_what_is_left(tmp_path, model, run):
    for slug in ("analyst", "writer"):
        (tmp_path / f"{slug}.agent.md").write_text(specialist(slug) + "Be brief.")
    async with App(tmp_path, env=model.env) as app:
        assert (await app.wait(run))["runtime_status"] == "Completed"
    [request] = model.requests[2:]
    assert (request.prompt, request.instructions.endswith("Be brief.")) == ("b", True)


@pytest.mark.parametrize(
    ("removed", "node"),
    [("writer.agent.md", "b"), ("main.agent.md", "b"), ("tools/basics.py", "c")],
)
async def test_what_was_removed_fails_closed_until_it_is_back(tmp_path, model, run, removed, node):
    if removed == "writer.agent.md":
        (tmp_path / "main.agent.md").write_text(WITHOUT_WRITER)
    (tmp_path / removed).unlink()
    async with App(tmp_path, env=model.env) as app:
        status = await app.wait(run)
    error = status["error"]
    assert (error["code"], error["node_id"]) == ("workflow_task_authorization", node)
    assert results(status)["a"]["text"] == "a"

    async with App(write_app(tmp_path), env=model.env) as app:
        await app.resume(run)
        assert (await app.wait(run))["runtime_status"] == "Completed"
    assert [request.prompt for request in model.requests] == ["a", "b", "b"]


async def test_an_agent_that_is_gone_but_still_granted_stops_the_start(tmp_path, model, run):
    (tmp_path / "writer.agent.md").unlink()
    with pytest.raises(Invalid, match=r"main\.agent\.md:8.*writer"):
        App(tmp_path, env=model.env)

"""A tool that kills its process, which a supervisor then starts again."""

from collections import Counter

import pytest

from fanfold.testing import Call, Reply
from tests.hub import DurableApp, worker_process
from tests.scripts import CONTINUE
from tests.service.cli.shell import Shell
from tests.support import ask, call, plan, write_app

TOOLS = {
    "tools/native.py": """
        import os, time
        from fanfold import tool, workflow_tool

        def read(file):
            time.sleep(0.2 if file == "bad" else 0.3)
            if file == "bad":
                os._exit(9)
            return file

        @workflow_tool
        def parse(args):
            "Parse."
            return read(args["file"])

        @tool
        def look(file: str) -> str:
            "Look."
            return read(file)
    """
}
PARSE = call("each", "parse", {"file": "${item}"}, for_each="${input}", execution=CONTINUE)
LOOK = ask("each", "${item}", for_each="${input}", execution=CONTINUE)
KILLED = [{"node_id": "each[1]", "code": "workflow_process_killed", "item": "bad"}]


@pytest.fixture
def fanfold(tmp_path, model):
    model.script = lambda r: "ok" if r.tool_results else Reply(calls=[Call("look", file=r.prompt)])
    with Shell(write_app(tmp_path, TOOLS), model.env) as shell:
        yield shell


def supervise(fanfold, *words):
    deaths = 0
    while (ended := fanfold(*words)).code == 9:
        deaths += 1
        assert deaths < 10
    return deaths, ended.json


def run(fanfold, task, files):
    saved = fanfold.save("p.json", plan(task)), "--input", fanfold.save("i.json", files)
    return supervise(fanfold, "run", *saved, "--key", "k")


@pytest.mark.slow
@pytest.mark.parametrize("task", [PARSE, LOOK], ids=["workflow tool", "agent's tool"])
def test_the_killer_fails_and_the_bystanders_finish(fanfold, task):
    deaths, status = run(fanfold, task, ["a", "bad", "b", "c"])
    assert (deaths, status["missing"], status["counts"]["completed"]) == (3, KILLED, 3)
    assert "1 killed the process" in fanfold("logs", status["workflow_id"], "--summary").out
    deaths, status = supervise(fanfold, "resume", status["workflow_id"])
    assert (deaths, status["missing"]) == (2, KILLED)


def test_a_tool_that_kills_on_every_item_suspends_its_run(fanfold):
    deaths, status = run(fanfold, PARSE, ["bad"] * 100)
    assert (status["runtime_status"], status["error"]["code"]) == (
        "Suspended",
        "workflow_keeps_crashing",
    )
    assert deaths <= 7


@pytest.mark.slow
async def test_a_durable_worker_stops_dying_too(hub, model, tmp_path):
    root, env = write_app(tmp_path, TOOLS), model.env | hub.env | {"FANFOLD_STORE": "sqlite"}
    seen = Counter()
    async with DurableApp(root, env=env, max_activities=0) as app:
        run = await app.start(plan(PARSE), ["a", "bad", "b", "c"])
        while (await app.find(run)).active:
            with worker_process(root, env, 8) as worker:
                while worker.poll() is None and (await app.settle(run, 0.1)).active:
                    pass
                seen[worker.poll()] += 1
            hub.hang_up()
            hub.listen()
        status = await app.status(run)
    assert (seen[9], status["missing"], status["counts"]["completed"]) == (3, KILLED, 3)

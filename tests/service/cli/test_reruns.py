"""The same command again, after a kill, Ctrl-C or the end of the budget."""

import json
import signal
import subprocess

import pytest

from fanfold.testing import Call, Reply
from tests.forks import start_python
from tests.scripts import holding
from tests.service.cli.shell import wait_for
from tests.support import ask, plan, write_app

TICKET = """
import json, fanfold

def open_ticket(name: str) -> str:
    "Open a ticket."
    with open("tickets.jsonl", "a") as file:
        key = fanfold.current_workflow_task_context().idempotency_key
        file.write(json.dumps([name, key]) + "\\n")
    return "opened"
"""
PROGRAM = f"""{TICKET}
clerk = fanfold.Specialist("clerk", tools=[open_ticket])
with fanfold.App(specialists=[clerk]) as app:
    app.map(clerk, ["x", "y"]).all()
    app.map(clerk, list("abcd"), max_parallelism=1).all()
"""


@pytest.fixture
def held(fanfold, model):
    async def script(request):
        await hold(request)
        calls = [] if request.tool_results else [Call("open_ticket", name=request.prompt)]
        return Reply("done", calls=calls, usage=(100, 4900))

    hold, model.script = holding(held := {"c"}), script
    del fanfold.env["FANFOLD_REUSE"]
    return held


def tickets(fanfold):
    lines = (fanfold.folder / "tickets.jsonl").read_text().splitlines()
    return "".join(sorted(name for name, _ in {tuple(json.loads(line)) for line in lines}))


def stop(process, model, how):
    wait_for(lambda: model.requests and model.requests[-1].prompt == "c")
    process.send_signal(how)
    process.communicate()


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGINT, "budget"])
def test_a_command_gives_each_finished_item_the_same_key(fanfold, model, held, how):
    files = {"tools/ticket.py": TICKET}
    write_app(
        fanfold.folder, files, max_parallelism=1, max_tokens=22_000 if how == "budget" else 10**6
    )
    job = fanfold.save("plan.json", plan(ask("each", "${item}", for_each="${input}")))
    command = "run", job, "--input", fanfold.save("in.json", list("abcd"))
    if how == "budget":
        assert fanfold(*command).code == 1
    else:
        stop(fanfold.start(*command, fresh=True), model, how)  # Its hash seed is its own.
    held.clear()
    write_app(fanfold.folder, files)
    fanfold.save("in.json", list("dcba"))
    again = fanfold(*command)
    assert (again.code, tickets(fanfold), again.json["usage"]["bought_replies"]) == (0, "abcd", 4)
    assert "takes over from the unfinished run" in again.err
    states = [run["runtime_status"] for run in fanfold("runs", "--json").json["workflows"]]
    assert states == ["Completed", "Suspended"]
    assert (fanfold(*command).code, tickets(fanfold)) == (0, "aabbccdd")


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGINT])
def test_a_program_keeps_the_keys_of_every_stage(fanfold, model, held, how):
    def start(fresh=False):
        return start_python(
            "-c", PROGRAM, fresh=fresh, cwd=fanfold.folder, env=fanfold.env, stderr=subprocess.PIPE
        )

    stop(start(fresh=True), model, how)  # Its hash seed is its own.
    held.clear()
    for expected in ("abcdxy", "aabbccddxxyy"):
        with start() as program:
            assert (program.wait(), tickets(fanfold)) == (0, expected)

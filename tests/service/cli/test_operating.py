import asyncio
import json
import re
import signal

from fanfold.service.runs import Runs
from fanfold.testing import Call
from tests.service.cli.shell import finish, read_until, wait_for
from tests.support import ask, call, plan, write_app

HEAVY = {"pydantic", "structlog", "openai", "agent_framework", "jsonschema", "fastapi", "rich"}
QUEUE = "trigger: {type: queue_trigger, args: {queue_name: jobs}}\n"


def test_a_run_is_followed_canceled_terminated_and_pruned_from_other_processes(fanfold):
    written = plan({"id": "nap", "type": "wait", "duration": "PT1H"})
    running = fanfold.start("run", fanfold.save("p.json", written))
    run_id = read_until(running.stderr, "Run ").split()[1]
    following = fanfold.start("logs", run_id, "--follow", "--json")
    read_until(following.stdout, "node_waiting")

    assert (
        fanfold("cancel", run_id, "--reason", "typo", "--json").json["output"]["reason"] == "typo"
    )
    assert finish(running).code == 1
    assert json.loads(read_until(following.stdout, "run_stopped"))["status"] == "Canceled"
    assert finish(following).code == 0
    assert fanfold("status", run_id, "--plan").json == written
    assert "Terminated" in fanfold("terminate", run_id).out
    assert fanfold("prune", "--json").json == {"deleted": 0}
    assert fanfold("prune", "--older-than", "PT0S", "--json").json == {"deleted": 1}


def test_the_plan_of_a_trial_or_a_follow_up_is_printed_as_it_was_written(fanfold):
    def started(written, *options):
        run_id = fanfold("run", fanfold.save("p.json", written), *options).json["workflow_id"]
        assert fanfold("status", run_id, "--plan").json == written
        return run_id

    looping = plan({"id": "loop", "type": "repeat", "max_rounds": 1, "tasks": [ask("a", "Go.")]})
    started(looping, "--sample", "1")
    started(plan(ask("b", f"${{runs.{started(looping)}.a.result}}")))


def test_looking_leaves_no_store_behind(fanfold):
    assert fanfold("runs", "--json").json == {"workflows": [], "set_aside": []}
    missing = fanfold("status", "nope")
    assert (missing.code, "nothing has run" in missing.err) == (2, True)
    assert fanfold("check").code == 0
    assert not (fanfold.folder / ".fanfold").exists()


def test_reading_commands_see_the_folders_settings_and_import_nothing_heavy(fanfold):
    fanfold.save("local.settings.json", {"Values": {"BASE": str(fanfold.folder)}})
    (fanfold.folder / ".env").write_bytes(b"\xef\xbb\xbfFANFOLD_HOME='${BASE}/elsewhere'\r\n")
    run_id = fanfold("run", fanfold.save("p.json", plan(call("a", "echo")))).json["workflow_id"]
    assert (fanfold.folder / "elsewhere").is_dir()

    for words, shown in (["--help"], "demo"), (["runs"], run_id), (["status", run_id], "Completed"):
        ended = fanfold(*words, python=["-X", "importtime"])
        imported = {line.rpartition("|")[2].strip() for line in ended.err.splitlines()}
        assert shown in ended.out
        assert "typer" in imported
        assert not imported & HEAVY


def test_check_shows_who_can_reach_what_and_the_plans_graph_without_a_model(fanfold):
    write_app(fanfold.folder, keys=QUEUE)
    fanfold.env = {name: value for name, value in fanfold.env.items() if "OPENAI" not in name}
    written = plan(
        call("second", "echo", {"value": "${item}"}, for_each="${first.result}"),
        call("first", "echo", for_each="${input.rows}"),
    )
    found = fanfold("check", fanfold.save("p.json", written), "--json").json

    assert found["agents"]["main"]["grants"]["agents"] == ["analyst", "writer"]
    assert found["agents"]["main"]["trigger"] == {"type": "queue_trigger", "queue_name": "jobs"}
    assert [lack["code"] for lack in found["lacks"]] == ["provider_not_configured"]
    assert [task["id"] for task in found["plan"]] == ["first", "second"]
    assert "<- each item of first" in fanfold("check", "p.json").out
    refused = fanfold("check", "p.json", "--input", fanfold.save("i.json", {"row": []}))
    assert (refused.code, "tasks[1].for_each" in refused.err) == (2, True)


def test_runs_are_found_by_date_file_and_code(fanfold):
    write_app(fanfold.folder)
    for tool in ("fail", "echo"):
        written = fanfold.save("p.json", plan(call("a", tool)))
        fanfold("run", written, "--input", fanfold.save(f"for-{tool}.json", [1]))
    for options, files in (
        (["--file", "echo", "--since", "2026-01-01"], ["for-echo.json"]),
        (["--error", "workflow_task_execution_unknown", "--limit", "1"], ["for-fail.json"]),
    ):
        assert re.findall(r"for-\w+\.json", fanfold("runs", *options).out) == files
    assert "No runs match." in fanfold("runs", "--until", "2026-01-01").out
    refused = fanfold("runs", "--since", "Monday")
    assert (refused.code, "--since: 'Monday' is not a date" in refused.err) == (2, True)


async def set_aside(folder):
    async with Runs(folder, {}) as runs:
        queue = runs.store.queues.open("jobs")
        (message,) = await queue.receive(1)
        await queue.set_aside(message, "trigger_started_no_run", "It started no run.")


def test_a_message_that_was_set_aside_is_listed_and_can_be_sent_again(fanfold, model):
    write_app(fanfold.folder, keys=QUEUE)
    sent = fanfold("send", "jobs", fanfold.save("m.json", {"n": 7}), "--json").json["id"]
    asyncio.run(set_aside(fanfold.folder))
    assert f"fanfold resend {sent}" in fanfold("runs").out

    written = plan(call("a", "publish", {"n": "${input.n}"}))
    model.script = lambda r: "started" if r.tool_results else Call("start_workflow", written)
    resent = fanfold("resend", sent)
    assert (resent.code, "It waits on jobs for a server" in resent.out) == (0, True)
    server = fanfold.start("serve", "--port", "0")
    wait_for((fanfold.folder / "published.jsonl").exists)
    server.send_signal(signal.SIGTERM)
    assert finish(server).code == 0
    listed = fanfold("runs", "--json").json
    assert (len(listed["workflows"]), listed["set_aside"]) == (1, [])

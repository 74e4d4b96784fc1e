import asyncio
import os
import shlex
import signal
import subprocess
import sys
from collections import Counter
from contextlib import suppress

import pytest

from fanfold.testing import Error, Reply
from tests.service.cli.shell import finish, read_until, wait_for
from tests.support import ask, call, plan, specialist, write_app

MAP = plan(ask("review", "item ${item}", for_each="${input}"))

posix = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals and terminals")

UNRULY = '''
import asyncio, os, time
from fanfold import workflow_tool

print("printed on import")

@workflow_tool
def noisy(args):
    """Print."""
    print("printed by Python")
    os.write(1, b"printed below Python")
    return "done"

@workflow_tool(timeout="PT1S")
async def hang_in_pool(args):
    """Hold a thread that Python joins at exit."""
    await asyncio.to_thread(time.sleep, 3600)

@workflow_tool
async def block_loop(args):
    """Never let the loop turn again."""
    print("blocking", flush=True)
    time.sleep(3600)
'''


def stall_from(first):
    async def script(request):
        if int(request.prompt.split()[1]) >= first:
            await asyncio.sleep(3600)
        return "ok"

    return script


def test_standard_output_holds_only_the_envelope_whatever_tools_print(fanfold):
    write_app(fanfold.folder, {"tools/unruly.py": UNRULY})
    ended = fanfold("run", fanfold.save("p.json", plan(ask("a", "hi"), call("b", "noisy"))))

    assert ended.code == 0
    results = ended.json["output"]["results"]
    assert results == {"a": {"agent": "analyst", "text": "re: hi"}, "b": "done"}
    assert ended.err.count("printed") == 3
    assert "a: completed" in ended.err


def test_an_ungranted_specialist_is_refused_before_any_model_call(fanfold, model):
    written = plan(ask("a", "hi"), ask("b", "hi", agent="outsider"))
    ended = fanfold("run", fanfold.save("p.json", written), "--json")

    assert (ended.code, model.count) == (2, 0)
    assert [each["code"] for each in ended.json["problems"]] == ["workflow_agent_not_granted"]
    assert "tasks[1].agent" in ended.err
    assert "Traceback" not in ended.err


@pytest.mark.parametrize("key", ["", pytest.param("\udcff", marks=posix, id="not UTF-8")])
def test_a_key_that_is_no_text_is_refused(fanfold, model, key):
    ended = fanfold("run", fanfold.save("p.json", plan(ask("a", "hi"))), "--key", key)
    assert (ended.code, model.count, "Invalid value for key" in ended.err) == (2, 0, True)


def test_a_providers_error_is_in_the_nodes_log_and_not_in_the_status(fanfold, model):
    model.script = lambda r: Error(400, "deployment X is gone") if "second" in r.prompt else "kept"
    written = plan(ask("a", "first"), ask("b", "second, after ${a.result.text}"))
    ended = fanfold("run", fanfold.save("p.json", written))
    run_id = ended.json["workflow_id"]

    assert ended.code == 1
    assert ended.json["error"]["code"] == "workflow_subagent_execution_failed"
    assert ended.json["output"]["results"]["a"]["text"] == "kept"
    assert f"fanfold logs {run_id} --node b" in ended.err
    status, log = fanfold("status", run_id).out, fanfold("logs", run_id, "--node", "b").out
    assert "workflow_subagent_execution_failed at b" in status
    assert "deployment X" not in ended.out + ended.err + status
    assert all(text in log for text in ("second, after kept", "status=400", "deployment X is gone"))


@pytest.mark.slow
def test_a_partial_run_exits_3_says_why_and_resumes_only_what_failed(fanfold, model):
    async def flaky(request):
        if request.prompt == "item 1":
            await asyncio.sleep(3600)
        return Error(400, "bad item") if request.prompt in ("item 2", "item 3") else "ok"

    model.script = flaky
    write_app(fanfold.folder, {"analyst.agent.md": specialist("analyst", "timeout: 1.5\n")})
    each = ask("a", "item ${item}", for_each=[0, 1, 2, 3], execution={"continue_on_error": True})
    written = plan(each, ask("sum", "${items}", "writer", reduce="${a.result}"))
    ended = fanfold("run", fanfold.save("p.json", written))
    run_id = ended.json["workflow_id"]

    assert ended.code == 3
    assert ended.json["missing"][0] == {"node_id": "a[1]", "code": "subagent_timeout", "item": "1"}
    summary = fanfold("logs", run_id, "--summary").out
    assert "Failures: 2 failed at the provider, 1 timed out" in summary
    assert "Raise the agent's timeout" in summary

    model.script, before = lambda request: "ok", model.count
    assert fanfold("resume", run_id).code == 0
    assert model.count - before == 3 + 1
    assert fanfold("logs", run_id, "--json").json["causes"] == []


def test_a_refusal_that_was_ridden_out_is_counted_but_not_named_as_the_cause(fanfold, model):
    throttled = Error(429, "slow down", headers={"retry-after": "0"})
    model.script = lambda r: throttled if r.number == 1 else Reply("so", finish="length")
    run_id = fanfold("run", fanfold.save("p.json", plan(ask("a", "hi")))).json["workflow_id"]

    summary = fanfold("logs", run_id, "--summary").out
    assert "Model requests: 1 throttled\n\nFailures: 1 cut off" in summary
    assert "slow down" not in summary


@pytest.mark.parametrize("cap", ["null", 16_000])
def test_a_spent_budget_suspends_and_the_offered_command_finishes_the_run(fanfold, cap):
    config = {"agents.config.yaml": f"agent_configuration: {{max_output_tokens: {cap}}}"}
    write_app(fanfold.folder, config, max_tokens=10, max_parallelism=1)
    ended = fanfold("run", fanfold.save("p.json", MAP), "--input", fanfold.save("i.json", [0, 1]))
    assert (ended.code, ended.json["runtime_status"]) == (1, "Suspended")

    offered = shlex.split(ended.err.partition("Continue: fanfold")[2])
    assert "--max-tokens" in offered
    assert fanfold(*offered).code == 0


@posix
@pytest.mark.parametrize("how", ["SIGKILL", "SIGINT"])
def test_the_same_key_goes_on_and_repeats_only_the_calls_in_flight(fanfold, model, how):
    write_app(fanfold.folder, max_parallelism=4)
    items = fanfold.save("i.json", list(range(30)))
    words = "run", fanfold.save("p.json", MAP), "--input", items, "--key", "k"
    model.script = stall_from(20)
    first = fanfold.start(*words)
    wait_for(lambda: model.count == 24)
    first.send_signal(getattr(signal, how))
    stopped = finish(first)
    if how == "SIGINT":
        assert (stopped.code, stopped.json["runtime_status"]) == (1, "Suspended")
        assert stopped.json["counts"]["completed"] == 20
        assert "Traceback" not in stopped.err

    model.script = lambda request: "ok"
    assert fanfold(*words).json["counts"]["completed"] == 30
    calls = Counter(request.prompt for request in model.requests)
    assert calls == {f"item {n}": 2 if 20 <= n < 24 else 1 for n in range(30)}


def test_two_processes_with_one_key_share_one_run(fanfold, model):
    async def slow(request):
        await asyncio.sleep(0.5)
        return "ok"

    model.script = slow
    items = fanfold.save("i.json", list(range(10)))
    words = "run", fanfold.save("p.json", MAP), "--input", items, "--key", "k"
    one, other = map(finish, [fanfold.start(*words), fanfold.start(*words)])

    assert (one.code, other.code, model.count) == (0, 0, 10)
    assert one.json["workflow_id"] == other.json["workflow_id"]
    assert one.json["output"] == other.json["output"]


@pytest.mark.slow
def test_the_process_exits_though_its_tools_never_return(fanfold):
    write_app(fanfold.folder, {"tools/unruly.py": UNRULY})
    written = plan(call("a", "hang", execution={"timeout": "PT1S"}), call("b", "hang_in_pool"))
    ended = fanfold("run", fanfold.save("p.json", written))
    assert (ended.code, ended.json["error"]["code"]) == (1, "workflow_task_timeout")


@posix
def test_a_second_ctrl_c_ends_a_process_whose_tool_blocks_the_loop(fanfold):
    write_app(fanfold.folder, {"tools/unruly.py": UNRULY})
    process = fanfold.start("run", fanfold.save("p.json", plan(call("a", "block_loop"))))
    read_until(process.stderr, "blocking")
    process.send_signal(signal.SIGINT)
    with pytest.raises(subprocess.TimeoutExpired):
        process.wait(0.5)
    process.send_signal(signal.SIGINT)
    assert finish(process).code == 130


def test_the_printed_command_answers_a_waiting_approval(fanfold):
    approval = {"id": "ok", "type": "approval", "prompt": "Ship it?"}
    written = plan(approval, call("ship", "echo", {"value": "shipped"}, depends_on=["ok"]))
    running = fanfold.start("run", fanfold.save("p.json", written))
    read_until(running.stderr, "Ship it?")
    _, *words = shlex.split(read_until(running.stderr, "fanfold respond"))

    assert shlex.join(words) in fanfold("status", words[1]).out
    assert fanfold(*words[:-1], "yes").code == 2
    assert fanfold(*words).code == 0
    assert finish(running).json["output"]["results"]["ship"] == "shipped"


@posix
def test_a_terminal_gets_live_progress_and_a_models_text_as_text(fanfold, model):
    model.script = lambda request: "\x1b]0;retitled\x07 [red]markup[/red] \x9b2J"
    ours, theirs = os.openpty()
    fanfold.env["TERM"] = "xterm"
    fanfold.start("run", fanfold.save("p.json", plan(ask("a", "hi"))), stdout=theirs, stderr=theirs)
    os.close(theirs)
    shown = b""
    with suppress(OSError), os.fdopen(ours, "rb", buffering=0) as screen:
        while chunk := screen.read(4096):
            shown += chunk

    assert "━" in shown.decode()
    assert r"\u001b]0;retitled\u0007 [red]markup[/red] \u009b2J" in shown.decode()
    assert b"\x1b]" not in shown


@pytest.mark.parametrize("status", [401, 404])
def test_a_wrong_key_or_model_stops_a_map_before_it_fails_every_item(fanfold, model, status):
    write_app(fanfold.folder, max_parallelism=2)
    lenient = plan(MAP["tasks"][0] | {"execution": {"continue_on_error": True}})
    files = fanfold.save("plan.json", lenient), "--input", fanfold.save("in.json", [*range(30)])
    model.script = lambda _: Error(status)
    ended = fanfold("run", *files)
    assert ended.json["runtime_status"] == "Failed"
    assert f"HTTP {status}. Check the" in ended.err
    assert model.count <= 2

    model.script = lambda _: "fine"
    assert fanfold("resume", ended.json["workflow_id"]).code == 0


def test_a_key_that_returns_an_old_run_says_so(fanfold, model):
    words = "run", fanfold.save("p.json", plan(ask("a", "a"))), "--key", "k"
    assert ["nothing ran" in fanfold(*words).err for _ in range(2)] == [False, True]
    assert model.count == 1

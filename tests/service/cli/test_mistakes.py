"""What people get wrong in their first app, and what they are told."""

import json

import pytest

from fanfold.testing import Call
from tests.scripts import holding
from tests.service.cli.shell import wait_for
from tests.support import ask, call, plan, write_app

EACH = plan(call("each", "echo", {"value": "${item.name}"}, for_each="${input}"))
QUEUE = "trigger: {type: queue_trigger, args: {queue_name: jobs}}\n"


def test_the_version_is_printed(fanfold):
    assert fanfold("--version").out.startswith("fanfold 0.")


def test_a_saved_plan_runs_by_its_path_as_by_its_name(fanfold):
    files = {"workflows/each.json": json.dumps(EACH | {"description": "Echoes."})}
    write_app(fanfold.folder, files | {"in.csv": "name\nacme\n"})
    ended = fanfold("run", "workflows/each.json", "--input", "in.csv")
    assert (ended.code, ended.json["workflow"]) == (0, "each")


def test_a_table_on_a_queue_is_the_same_input_as_on_the_command_line(fanfold, model):
    write_app(fanfold.folder, {"in.CSV": "\ufeffname;n\nacme;1\n"}, keys=QUEUE)
    written = plan(call("each", "publish", {"name": "${item.name}"}, for_each="${input}"))
    model.script = lambda r: "started" if r.tool_results else Call("start_workflow", written)
    assert fanfold("send", "jobs", "in.CSV").code == 0
    fanfold.start("serve", "--port", "0")
    published = fanfold.folder / "published.jsonl"
    wait_for(lambda: published.exists() and published.read_text())
    assert json.loads(published.read_text())["name"] == "acme"


def test_excels_plain_csv_is_refused_with_the_format_to_choose(fanfold):
    (fanfold.folder / "in.csv").write_bytes("name\nMüller\n".encode("cp1252"))
    assert "CSV UTF-8" in fanfold("check", fanfold.save("p.json", EACH), "--input", "in.csv").err


def test_an_answer_in_plain_words_is_shown_its_form(fanfold):
    assert """'{"approved": true}'""" in fanfold("respond", "run", "request", "yes").err


def test_a_run_that_only_another_plan_can_mend_is_not_told_to_resume(fanfold):
    written = plan(call("a", "echo", {"value": {}}), ask("b", "${a.result.absent}"))
    ended = fanfold("run", fanfold.save("p.json", written))
    assert "start a new run" in ended.err
    assert "fanfold resume" not in ended.err


def test_a_saved_plan_is_told_why_its_tool_was_skipped(fanfold):
    tool = "from fanfold import workflow_tool\n@workflow_tool\ndef save(a: str, b: str): ...\n"
    saved = json.dumps(plan(call("a", "save")))
    write_app(fanfold.folder, {"tools/save.py": tool, "workflows/a.json": saved})
    assert "tools/save.py:2: save: skipped" in fanfold("check").err


@pytest.mark.parametrize(("keys", "code"), [({}, 2), ({"input_schema": {"type": "array"}}, 0)])
def test_an_mcp_tool_that_no_call_could_satisfy_is_refused(fanfold, keys, code):
    write_app(fanfold.folder, {"workflows/each.json": json.dumps(EACH | keys | {"mcp": True})})
    ended = fanfold("check")
    assert (ended.code, "input_schema" in ended.err) == (code, bool(code))


@pytest.mark.slow
def test_a_tool_that_hung_is_not_logged_as_if_it_had_returned(fanfold, model):
    write_app(fanfold.folder, {"tools/nap.py": "import time\ndef nap():\n    time.sleep(60)\n"})
    model.script = lambda _: Call("nap")
    written = plan(ask("a", "x", execution={"timeout": "PT3S"}))
    run_id = fanfold("run", fanfold.save("p.json", written)).json["workflow_id"]
    entries = fanfold("logs", run_id, "--json").json["entries"]
    assert [each["interrupted"] for each in entries if each["event"] == "tool_call"] == [True]


def test_a_missing_row_is_named_by_its_first_column(fanfold):
    write_app(fanfold.folder, {"in.csv": f"id,body\nT-7,{'long ' * 60}\n"})
    lenient = call("a", "fail", for_each="${input}", execution={"continue_on_error": True})
    assert "T-7" in fanfold("run", fanfold.save("p.json", plan(lenient)), "--input", "in.csv").err


def test_a_killed_run_is_not_shown_as_if_it_were_moving(fanfold, model):
    model.script = holding({"held"})
    running = fanfold.start("run", fanfold.save("p.json", plan(ask("a", "held"))))
    wait_for(lambda: model.count)
    run_id = fanfold("runs", "--json").json["workflows"][0]["workflow_id"]
    assert "resume" not in fanfold("status", run_id).out
    running.kill()
    running.wait()
    assert f"fanfold resume {run_id}" in fanfold("status", run_id).out

"""What the command line says of the bill: advice, a live check, and a batch that is out."""

import json
import os
import signal
import subprocess
import time

import pytest

from fanfold.testing import Call
from tests.costs.jobs import JOB, MAP, on_each_api
from tests.forks import start_python
from tests.support import plan


@pytest.fixture
def fanfold(write):
    def start(*words, job=JOB, rows=range(12), provider="azure_openai", **app):
        root, env = write(provider, **app)
        (root / "plan.json").write_text(json.dumps(job))
        (root / "rows.json").write_text(json.dumps(list(rows)))
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "encoding": "utf-8"}
        return start_python("-m", "fanfold", *words, cwd=root, env=os.environ | env, **pipes)

    return start


def output(process):
    out, err = process.communicate()
    return process.returncode, out + err


CHECK = "check", "plan.json", "--input", "rows.json"


def test_check_says_when_distinct_or_pack_would_save_much(fanfold):
    rows = [n % 60 for n in range(100)]
    _, said = output(fanfold(*CHECK, rows=rows))
    assert "40 of its 100 items repeat another's task" in said
    assert "`pack: 25` for analyst would send 4 requests" in said
    _, said = output(fanfold(*CHECK, rows=rows, job=plan(MAP | {"distinct": True}), keys="pack: 9"))
    assert ("To pay less" in said, "60 calls" in said) == (False, True)


def able(request):
    if request.tools:
        return Call("ping")
    return {"n": 1} if "example" in request.prompt else "OK"


@on_each_api
def test_a_live_check_tries_each_part_for_a_fraction_of_a_cent(fanfold, vendor, provider):
    vendor.script = able
    keys = "agent_configuration: {reasoning_effort: low}"
    process = fanfold("check", "--live", "--json", provider=provider, keys=keys)
    found = json.loads(process.communicate()[0])
    names = "key", "settings of analyst", "schema of analyst", "tool call", "caching", "economy"
    assert [(each["check"], each["verdict"]) for each in found["live"]] == [
        (name, "works") for name in names
    ]
    assert found["live_usage"]["cost"] == pytest.approx(vendor.bill.dollars)
    assert (process.returncode, vendor.bill.dollars < 0.01) == (0, True)


def test_a_live_check_says_what_to_change(fanfold, vendor):
    refusal = 400, {"error": {"message": "Unsupported parameter: 'temperature'."}}
    vendor.script, vendor.refuse = able, lambda body: "temperature" in body and refusal
    keys = "agent_configuration: {temperature: 0}\nresponse_schema: {type: object}"
    code, said = output(fanfold("check", "--live", keys=keys))
    assert (code, "`reasoning_effort: none`" in said, "not enforced" in said) == (1, True, True)


def test_a_command_that_waits_for_a_batch_can_be_stopped_and_cancelled(fanfold, vendor):
    vendor.batches.hold_after, app = 5, {"entry": {"economy": "batch"}}
    running = fanfold("run", "plan.json", "--input", "rows.json", "--economy", **app)
    run = next(line for line in running.stderr if line.startswith("Run ")).split()[1]
    assert "stop this command" in next(line for line in running.stderr if "waits for" in line)
    running.send_signal(signal.SIGINT)
    assert f"fanfold resume {run}" in output(running)[1]
    while len(vendor.batches.all[0].results) < 5:
        time.sleep(0.01)
    assert "label waits for the batch batch-2" in output(fanfold("status", run, **app))[1]
    assert output(fanfold("cancel", run, **app))[0] == 0
    assert (vendor.batches.all[0].status, vendor.batches.files) == ("cancelled", {})
    assert (output(fanfold("resume", run, "--no-economy", **app))[0], vendor.count) == (0, 7)

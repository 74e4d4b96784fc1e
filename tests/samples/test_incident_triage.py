"""The sample, on a scripted model that knows only what its prompts and tools tell it."""

import json
import re
import secrets
import shutil

import pytest

from fanfold import App
from fanfold.service.background.loops import background
from fanfold.service.chat.coordinator import Coordinator
from fanfold.testing import Call, Error
from tests.hub import DurableApp
from tests.service.helpers import is_notification, notified_id
from tests.support import ROOT, until

SAMPLE = ROOT / "samples/incident-triage"


def coordinate(request):
    if request.tool_results:
        told = json.loads(request.tool_results[-1])
        return (
            told["output"]["results"]["report"]["text"] if is_notification(request) else "Started."
        )
    if is_notification(request):
        return Call("get_workflow_status", workflow_id=notified_id(request))
    written = request.instructions.split("```json")[1].split("```")[0]
    return Call("start_workflow", written.replace("SYMPTOM", request.prompt))


def analyze(request):
    assert request.tools == ["read_log"]
    if not request.tool_results:
        return Call("read_log", service=request.prompt.split()[1])
    lines = json.loads(request.tool_results[-1])["lines"]
    return {
        "finding": next((line for line in lines if "config changed" in line), "No change."),
        "request_ids": re.findall(r"ERROR req=(\w+)", "\n".join(lines)),
    }


def write(request):
    assert request.tools == []
    head, requests = request.prompt.split("Requests:\n")
    requests, _, missing = requests.partition("\n\n")
    rows = []
    for each in json.loads(requests):
        first = next(event for event in each["events"] if event["level"] == "ERROR")
        passed = ",".join(sorted({event["service"] for event in each["events"]}))
        rows.append(f"{each['request_id']} passed {passed} and failed first in {first['service']}")
    return "\n".join([head, missing, *rows])


@pytest.fixture
def triage(model, tmp_path):
    async def triage(broken=None, kind=App, root=SAMPLE, **settings):
        def script(request):
            if "on-call" in request.instructions:
                return coordinate(request)
            if request.prompt.startswith("Service:"):
                return Error(400) if request.prompt.split()[1] == broken else analyze(request)
            return write(request)

        async def report():
            return (await Coordinator(app).history("main", "s"))["messages"][3:]

        model.script = script
        env = model.env | {"FANFOLD_HOME": str(tmp_path)} | settings
        async with kind(root, env=env) as app, background(app):
            assert not app.catalog.notices
            await Coordinator(app).chat("main", "s", "Checkouts fail with 502")
            return (await until(report))[0]["text"]

    return triage


async def test_failed_requests_are_followed_through_every_service_to_their_cause(triage):
    report = await triage()
    failed = re.findall(r"ERROR req=(\w+)", (SAMPLE / "logs/gateway.log").read_text())
    path = "passed checkout,gateway,inventory,payments and failed first in payments"
    assert failed and report.splitlines()[-len(failed) :] == [f"{id} {path}" for id in failed]
    assert "db.pool.max_size 50 -> 5" in report and "Not analyzed: []" in report


async def test_a_service_whose_analyst_failed_is_named(triage):
    report = await triage(broken="inventory")
    assert 'Not analyzed: ["inventory"]' in report
    assert "1 of 4 items failed in analyze, and may be missing" in report


@pytest.fixture
def copy(tmp_path):
    return shutil.copytree(SAMPLE, tmp_path / "app")


def edit(file, change):
    file.write_text(change(file.read_text()))


async def test_logs_in_different_time_zones_give_the_same_cause(triage, copy):
    edit(copy / "logs/payments.log", lambda log: re.sub(r"T14(\S+)Z", r"T16\1+02:00", log))
    assert re.findall(r"failed first in (\w+)", await triage(root=copy)) == ["payments"] * 5


async def test_lines_in_another_format_are_counted_in_the_report(triage, copy):
    edit(copy / "logs/payments.log", lambda log: log.replace("Z ERROR", " ERROR"))
    assert 'Not analyzed: ["payments: lines in another format (5)"]' in await triage(root=copy)


async def test_a_plan_that_reorders_the_services_mixes_up_no_findings(triage, copy):
    reordered = '"for_each": ["payments", "inventory", "gateway", "checkout"]'
    edit(copy / "main.agent.md", lambda text: re.sub(r'"for_each": "[^"]*"', reordered, text))
    findings = json.loads(re.search("Findings: (.*)", await triage(root=copy))[1])
    assert [service for service, text in findings.items() if "50 -> 5" in text] == ["payments"]


@pytest.mark.slow
async def test_the_durable_engine_on_azure_storage_gives_the_same_report(triage, hub, azurite):
    storage = {"AzureWebJobsStorage": azurite, "FANFOLD_STORE_NAME": f"t{secrets.token_hex(8)}"}
    assert await triage(kind=DurableApp, **hub.env, **storage) == await triage()

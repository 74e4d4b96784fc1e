"""The page's deploy steps, and what the indexing makes of the plan and of `host.json`."""

import json
import re
import shlex

import pytest

from tests.support import ROOT, specialist

PAGE = (ROOT / "docs" / "azure.md").read_text(encoding="utf-8")
FLEX = {"WEBSITE_SKU": "FlexConsumption"}
SAMPLES = sorted(each.name for each in (ROOT / "samples").iterdir() if each.is_dir())


def flat(settings, at=""):
    for key, value in settings.items():
        yield from (
            flat(value, f"{at}{key}.") if isinstance(value, dict) else [(at + key, str(value))]
        )


def options(command):
    line = re.search(rf"^{command} (.*)", PAGE.replace("\\\n", ""), re.MULTILINE)[1]
    words = shlex.split(line)
    return dict(zip(words[::2], words[1::2], strict=True))


@pytest.mark.parametrize("sample", SAMPLES)
def test_a_samples_host_json_is_the_one_on_the_page(sample):
    table = PAGE.partition("### host.json")[2].partition("\n#")[0]
    host = json.loads((ROOT / "samples" / sample / "host.json").read_text())
    assert dict(flat(host)) == dict(re.findall(r"^\| `(.+?)` \| `(.+?)` \|", table, re.MULTILINE))


def test_the_deploy_steps_let_an_instance_take_as_many_requests_as_nodes():
    created, scaled = options("az functionapp create"), options("az functionapp scale config set")
    host = json.loads((ROOT / "samples" / "starter" / "host.json").read_text())
    nodes = host["extensions"]["durableTask"]["maxConcurrentActivityFunctions"]
    assert "--flexconsumption-location" in created
    assert (scaled["--name"], scaled["--trigger-type"]) == (created["--name"], "http")
    assert scaled["--trigger-settings"] == f"perInstanceConcurrency={nodes}"


def blobs(more=""):
    return f"trigger: {{type: blob_trigger, args: {{path: 'in/{{name}}'{more}}}}}\n"


@pytest.mark.parametrize(
    ("settings", "more", "source"),
    [
        (FLEX, "", "EventGrid"),
        (FLEX, ", source: EventGrid", "EventGrid"),
        ({"WEBSITE_SKU": "ElasticPremium"}, "", None),
        ({}, ", source: LogsAndContainerScan", "LogsAndContainerScan"),
    ],
)
async def test_a_blob_trigger_has_a_source_that_its_plan_supports(
    open_host, settings, more, source
):
    host = await open_host(keys=blobs(more), **settings)
    assert host.bindings["main"]["trigger"].get("source") == source


async def test_a_blob_trigger_without_a_source_logs_the_webhook_to_subscribe(open_host, caplog):
    await open_host(keys=blobs(), **FLEX)
    logged = str([vars(record) for record in caplog.records])
    assert "/runtime/webhooks/blobs?functionName=Host.Functions.main" in logged


async def test_a_blob_trigger_that_polls_stops_the_indexing_on_flex(open_host):
    with pytest.raises(Exception, match=r"main.agent.md: trigger.args.source: .*write EventGrid"):
        await open_host(keys=blobs(", source: LogsAndContainerScan"), **FLEX)


def slow(seconds, host):
    files = {"slow.agent.md": specialist("slow", f"timeout: {seconds}\n")}
    return files | ({"host.json": host} if host else {})


@pytest.mark.parametrize(
    ("seconds", "host", "settings"),
    [
        (1800, None, {}),
        (1200, '{\n// Shorter.\n"FunctionTimeout": "00:20:00"}', {}),
        (1200, '{"functionTimeout": "-1"}', {"AzureFunctionsJobHost__functionTimeout": "00:20:00"}),
    ],
)
async def test_an_agent_that_may_outlast_function_timeout_stops_the_indexing(
    open_host, seconds, host, settings
):
    with pytest.raises(Exception, match=rf"slow.agent.md: timeout: {seconds} s is not below"):
        await open_host(slow(seconds, host), **settings)


@pytest.mark.parametrize("span", ["01:00:01", "1.00:00:00", "-1"])
async def test_a_longer_function_timeout_admits_a_slow_agent(open_host, span):
    host = await open_host(slow(3600, json.dumps({"functionTimeout": span})))
    assert host.app.catalog.agents["slow"].timeout == 3600

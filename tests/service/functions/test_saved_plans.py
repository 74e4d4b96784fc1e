import asyncio

import pytest

from tests.service.functions.test_triggers import OTHERS, STARTERS
from tests.service.triggers.test_saved_plans import HTTP, NEEDS_N, files
from tests.support import call, plan, specialist

ECHO = plan(call("echo", "echo", {"value": "${input}"}))
KEYED = ("event_hub", "kafka", "cosmos")


@pytest.mark.slow
async def test_every_type_of_trigger_starts_the_plan_once_if_it_can_tell(open_host, model):
    events = [(trigger, *event, True) for trigger, _, event, _, _ in STARTERS]
    events += [(trigger, *event, trigger.startswith(KEYED)) for trigger, *event in OTHERS]
    app = {}
    for n, (trigger, *_) in enumerate(events):
        app |= files(trigger, ECHO, slug=f"door{n}")
    host = await open_host(app)
    expected = 0
    for n, (trigger, data, metadata, keyed) in enumerate(events):
        for _ in range(2):
            await host.invoke(f"door{n}", data, **metadata)
        expected += 1 if keyed else 2
        runs = await host.app.runs(limit=100)
        assert len(runs) == expected, trigger
    status = await host.app.wait(runs[0]["workflow_id"], 30)
    assert (status["output"]["results"], model.count) == ({"echo": "hello"}, 0)


async def test_an_http_trigger_answers_with_the_runs_id(open_host):
    host = await open_host(files(HTTP, ECHO))
    reply = await host.request("POST", "go", {"n": 1})
    status = await host.app.wait(reply.json()["workflow_id"], 30)
    assert (reply.status_code, status["output"]["results"]) == (202, {"echo": {"n": 1}})


@pytest.mark.parametrize("session", [None, "shop"])
async def test_two_instances_that_get_one_key_do_its_work_once(open_host, model, session):
    clerk = specialist("clerk", "trigger: {type: http_trigger, args: {route: ask}}\n")
    hosts = [await open_host(files(HTTP, ECHO) | {"clerk.agent.md": clerk}) for _ in range(2)]

    def send(host, route, n):
        headers = {"idempotency-key": "order/1"}
        return host.request("POST", route, {"n": n}, session=session, headers=headers)

    for route in ("go", "ask"):
        one, other = await asyncio.gather(*(send(host, route, 1) for host in hosts))
        assert one.is_success and one.text == other.text
        assert one.headers["x-ms-session-id"] == other.headers["x-ms-session-id"]
        assert (await send(hosts[0], route, 2)).status_code == 409
    assert (len(await hosts[0].app.runs()), model.count) == (1, 1)


async def test_a_refused_event_fails_with_its_cause_and_holds_back_no_other(open_host):
    trigger = "event_hub_message_trigger, args: {connection: C, event_hub_name: h}"
    host = await open_host(files(trigger, ECHO | NEEDS_N))
    batch = [{"m": 1}, {"n": 2}]
    places = [{"SequenceNumber": n} for n in (1, 2)]
    for _ in range(2):
        with pytest.raises(Exception, match="'n'"):
            await host.invoke("door", batch, SystemPropertiesArray=places)
    assert len(await host.app.runs()) == 1

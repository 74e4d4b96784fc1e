import json

import pytest

from fanfold.testing import Call
from tests.support import call, plan, specialist

GRID = {"id": "e1", "topic": "t", "subject": "s", "eventType": "made", "dataVersion": "1"}
CLOUD = {"id": "e1", "source": "t", "subject": "s", "type": "made", "specversion": "1.0"}
WHEN = "2026-03-01T09:00:00Z"
BUS = {"MessageId": "m", "SequenceNumber": 1, "DeliveryCount": 1, "UserProperties": {}}
BLOB = {"BlobTrigger": "in/a.txt", "Uri": "https://a.example/in/a.txt"}
BLOB |= {"Properties": {"ETag": {}, "LastModified": WHEN, "ContentLength": 6}}
BODY = {"body": '{"n": 1}', "body_encoding": "utf-8", "body_json": {"n": 1}}
GRID_PAYLOAD = {"id": "e1", "topic": "t", "subject": "s", "event_type": "made", "data": {"n": 1}}


def tick(last):
    return {"IsPastDue": True, "ScheduleStatus": {"Last": last, "Next": WHEN}}, {}


# The trigger, its binding, an event, another event, and what the first one's payload must hold.
STARTERS = [
    (
        "queue_trigger, args: {queue_name: work}",
        {"type": "queueTrigger", "queueName": "work", "connection": "AzureWebJobsStorage"},
        ('{"n": 1}', {"Id": "a", "DequeueCount": 1, "PopReceipt": "r", "InsertionTime": WHEN}),
        ('{"n": 1}', {"Id": "b"}),
        BODY | {"id": "a", "dequeue_count": 1, "pop_receipt": "r", "time_next_visible": None},
    ),
    (
        "timer_trigger, args: {schedule: 0 9 * * *}",
        {"type": "timerTrigger", "schedule": "0 0 9 * * *"},
        tick("yesterday"),
        tick("at startup"),
        {"past_due": True, "schedule_status": {"Last": "yesterday", "Next": WHEN}},
    ),
    (
        "blob_trigger, args: {path: 'in/{name}'}",
        {"type": "blobTrigger", "path": "in/{name}"},
        (b"secret", BLOB),
        (b"second", BLOB),
        {"name": "in/a.txt", "uri": BLOB["Uri"], "length": 6, "metadata": None},
    ),
    *(
        (
            "event_grid_trigger",
            {"type": "eventGridTrigger"},
            (event | {"data": {"n": 1}}, {}),
            (event | {"id": "e2"}, {}),
            GRID_PAYLOAD,
        )
        for event in (GRID, CLOUD)
    ),
    *(
        (
            f"service_bus_{kind}_trigger, args: {{connection: Bus, {where}}}",
            {"type": "serviceBusTrigger", "connection": "Bus", f"{kind}Name": "work"},
            (b'{"n": 1}', BUS),
            (b'{"n": 1}', BUS | {"SequenceNumber": 2}),
            BODY | {"message_id": "m", "delivery_count": 1},
        )
        for kind, where in (
            ("queue", "queue_name: work"),
            ("topic", "topic_name: work, subscription_name: all"),
        )
    ),
]
OTHERS = [
    ("connector_trigger", {"mail": "hello"}, {}),
    (
        "event_hub_message_trigger, args: {connection: C, event_hub_name: h}",
        b"hello",
        {"SystemProperties": {}},
    ),
    ("kafka_trigger, args: {topic: t, broker_list: b}", "hello", {"Topic": "t"}),
    (
        "cosmos_db_trigger, args: {connection: C, database_name: d, container_name: c}",
        [{"id": "hello"}],
        {},
    ),
    (
        "cosmos_db_trigger_v3, args: "
        "{connection_string_setting: C, database_name: d, collection_name: c}",
        [{"id": "hello"}],
        {},
    ),
    *(
        (f"{kind}_trigger, args: {{table_name: t, connection_string_setting: C}}", [row], {})
        for kind in ("sql", "mysql")
        for row in [{"Operation": 0, "Item": {"text": "hello"}}]
    ),
    ("dapr_binding_trigger, args: {binding_name: b}", "hello", {}),
    ("dapr_service_invocation_trigger, args: {method_name: m}", ["hello"], {}),
    ("dapr_topic_trigger, args: {pub_sub_name: p, topic: t}", {"data": "hello"}, {}),
    ("generic_trigger, args: {type: rabbitMQTrigger, queueName: q}", b"hello", {}),
]


def payload_in(prompt):
    return json.JSONDecoder().raw_decode(prompt, prompt.index("{"))[0]


def start_one(request):
    if request.tool_results:
        return "Started."
    return Call("start_workflow", plan(call("echo", "echo", {"value": "${input}"})))


@pytest.mark.parametrize(
    ("trigger", "binding", "event", "another", "payload"),
    STARTERS,
    ids=[each[0].partition(",")[0] for each in STARTERS],
)
async def test_an_event_starts_one_run_however_often_it_is_delivered(
    open_host, model, trigger, binding, event, another, payload
):
    model.script = start_one
    host = await open_host(keys=f"trigger: {{type: {trigger}}}\n")
    assert binding.items() <= host.bindings["main"]["trigger"].items()
    assert host.bindings["main"]["client"]["type"] == "durableClient"
    # The others' sources deliver an event again themselves.
    assert bool(host.retries["main"]) == trigger.startswith("timer")

    for data, metadata in (event, event, another):
        await host.invoke("main", data, **metadata)

    assert len(model.requests) == 4
    prompt = model.requests[0].prompt
    assert prompt.startswith(f"Triggered by: {trigger.partition(',')[0]}\n")
    assert payload.items() <= payload_in(prompt).items()
    assert "secret" not in prompt
    _, first = await host.app.runs()
    status = await host.app.wait(first["workflow_id"], 30)
    assert status["output"]["results"] == {"echo": payload.get("body_json", payload_in(prompt))}


async def test_every_other_trigger_reaches_its_agent_without_a_durable_client(open_host, model):
    agents = {f"agent{n}": each for n, each in enumerate(OTHERS)}
    host = await open_host(
        {
            f"{slug}.agent.md": specialist(slug, f"trigger: {{type: {trigger}}}\n")
            for slug, (trigger, _, _) in agents.items()
        }
    )
    for slug, (_, data, metadata) in agents.items():
        assert list(host.bindings[slug]) == ["trigger"]
        await host.invoke(slug, data, **metadata)
        assert slug in model.requests[-1].instructions
        assert "hello" in json.dumps(payload_in(model.requests[-1].prompt))


async def test_an_event_that_starts_no_run_is_left_to_the_host(open_host):
    host = await open_host(keys="trigger: {type: queue_trigger, args: {queue_name: work}}\n")
    with pytest.raises(Exception, match="without starting a run"):
        await host.deliver("main", "{}", "id")


async def test_a_trigger_that_lacks_an_argument_stops_the_indexing(open_host):
    with pytest.raises(Exception, match=r"feed: trigger.args: .*'broker_list'"):
        await open_host({"feed.agent.md": specialist("feed", "trigger: {type: kafka_trigger}\n")})

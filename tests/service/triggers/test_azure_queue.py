import asyncio
import base64
import json
from uuid import uuid4

import pytest
from azure.storage.queue.aio import QueueClient

from fanfold import limits
from fanfold.errors import Invalid
from fanfold.orchestration.stores.azure.storage_queue import AzureQueue
from fanfold.service.background.loops import background
from fanfold.service.triggers import consumer, queues, set_aside
from tests.scripts import published
from tests.service.helpers import DELIVER, QUEUE, planner
from tests.service.http.conftest import Gate
from tests.support import until

PLAIN = {"host.json": json.dumps({"extensions": {"queues": {"messageEncoding": "none"}}})}


@pytest.fixture
async def queue(azurite, monkeypatch):
    monkeypatch.setattr(AzureQueue, "poll", 0.05)
    async with QueueClient.from_connection_string(azurite, f"q{uuid4().hex}") as client:
        yield client


@pytest.fixture
def listen(open_app, azurite, queue, model):
    model.script = planner(DELIVER)
    keys = QUEUE.replace("jobs", queue.queue_name)
    return lambda files=None: open_app(files, keys=keys, env={"JOBS": azurite})


async def emptied(queue):
    async def check():
        return not (await queue.get_queue_properties()).approximate_message_count

    await until(check)


async def test_base64_and_plain_json_messages_both_start_runs(listen, queue):
    async with background(app := await listen()):
        await queues.send(app, queue.queue_name, b'["sent"]')
        assert await until(lambda: published(app))
        await queue.send_message(base64.b64encode('["é <&>"]'.encode()).decode())
        await queue.send_message('["plain <&>"]')
        await until(lambda: len(published(app)) == 3)
        await emptied(queue)
    assert sorted(each["got"][0] for each in published(app)) == ["plain <&>", "sent", "é <&>"]


async def test_under_message_encoding_none_nothing_is_decoded(listen, queue):
    app = await listen(PLAIN)
    await queues.send(app, queue.queue_name, b"aGk=")
    assert (await queue.peek_messages())[0].content == "aGk="
    async with background(app):
        assert (await until(lambda: published(app)))[0]["got"] == "aGk="


async def test_a_message_stays_hidden_through_a_long_turn(listen, queue, model, monkeypatch):
    monkeypatch.setattr(AzureQueue, "lease", 1)
    # With no room for another message, the server cannot take this one from a late renewal.
    monkeypatch.setattr(consumer, "AT_ONCE", 1)
    app, plans, gate = await listen(), model.script, Gate()
    model.script = lambda r: plans(r) if r.tool_results else gate.holding(plans(r))(r)

    async def is_hidden():
        return not await queue.peek_messages()

    await queues.send(app, queue.queue_name, b"1")
    async with background(app):
        await until(lambda: model.count)
        await asyncio.sleep(1.2)  # By then, the lease that it was received with is over.
        await until(is_hidden)
        gate.open = True
        await emptied(queue)
    assert model.count == 2


async def test_a_message_that_starts_no_run_moves_to_the_poison_queue(
    listen, queue, azurite, model, monkeypatch
):
    monkeypatch.setattr(limits, "TRIGGER_TRIES", 2)
    app, model.script = await listen(), lambda _: "No."
    id = await queues.send(app, queue.queue_name, b"bad")
    async with background(app):
        await emptied(queue)
    async with QueueClient.from_connection_string(azurite, f"{queue.queue_name}-poison") as poison:
        (message,) = await poison.peek_messages()
    assert base64.b64decode(message.content) == b"bad" and message.expires_on.year == 9999
    assert [each["id"] for each in await set_aside.listed(app)] == [id]


async def test_a_message_past_azures_limit_is_refused(listen, queue):
    with pytest.raises(Invalid, match="49,152"):
        await queues.send(await listen(), queue.queue_name, bytes(50_000))


async def test_an_identitys_service_uri_chooses_azure_too(open_app):
    app = await open_app(keys=QUEUE, env={"JOBS__queueServiceUri": "https://127.0.0.1:9/account"})
    # Only Azure has this limit, and it is checked before anything is sent.
    with pytest.raises(Invalid, match="49,152"):
        await queues.send(app, "jobs", bytes(50_000))

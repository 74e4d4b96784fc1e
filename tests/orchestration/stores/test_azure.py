"""What is particular to the store on Azure Storage."""

import asyncio
import socket
import traceback
from contextlib import asynccontextmanager
from pathlib import Path
from types import SimpleNamespace

import pytest
from aiohttp import ClientSession, web
from azure.data.tables.aio import TableClient
from azure.storage.blob.aio import ContainerClient
from yarl import URL

from fanfold.errors import StoreError
from fanfold.orchestration.records import Message
from fanfold.orchestration.stores.azure import account
from fanfold.orchestration.stores.azure.account import Account
from fanfold.orchestration.stores.azure.azure_store import open_azure_store, store_name
from tests.azurite import KEY
from tests.orchestration.stores.conftest import a_node, a_run

SCHEDULER = "DURABLE_TASK_SCHEDULER_CONNECTION_STRING"


@asynccontextmanager
async def opened(env):
    store = open_azure_store(env, Path("never-created"))
    try:
        yield store
    finally:
        await store.close()


@pytest.fixture
def hasty(monkeypatch):
    monkeypatch.setitem(account._TABLE_RETRY, "retry_backoff_factor", 0)


@pytest.fixture
async def relay(azure_env, hasty):
    """Stands before the table service. It notes requests, and can lose the replies to writes."""
    connection = azure_env["AzureWebJobsStorage"]
    origin = URL(connection.partition("TableEndpoint=")[2].partition(";")[0]).origin()

    async def forward(request):
        relay.requests += 1
        target = URL(f"{origin}{request.raw_path}", encoded=True)
        sent = {"headers": request.headers, "data": await request.read()}
        async with session.request(request.method, target, **sent) as reply:
            body = await reply.read()
        if request.method == "POST" and relay.lose:
            relay.lose -= 1
            return web.Response(status=503)
        kept = {name: reply.headers[name] for name in ("content-type",) if name in reply.headers}
        return web.Response(status=reply.status, headers=kept, body=body)

    runner = web.ServerRunner(web.Server(forward))
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    through = connection.replace(str(origin), f"http://127.0.0.1:{runner.addresses[0][1]}")
    async with (
        ClientSession(skip_auto_headers=["content-type"]) as session,
        opened(azure_env | {"AzureWebJobsStorage": through}) as store,
    ):
        relay = SimpleNamespace(requests=0, lose=0, store=store)
        await store.runs.create(a_run(), {})
        yield relay
    await runner.cleanup()


async def test_writes_share_requests_and_totals_take_one(relay):
    relay.requests = 0
    for n in range(450):
        relay.store.nodes.note("run", a_node(n, state="running"))
        relay.store.logs.append("run", {"event": "node_started"})
    await asyncio.gather(*(relay.store.nodes.put("run", a_node(n, b"1")) for n in range(450)))
    assert len(await relay.store.logs.read("run")) == 450
    assert relay.requests <= 10

    relay.requests = 0
    [tally] = await relay.store.nodes.tallies("run")
    assert (tally.state, tally.nodes, relay.requests) == ("completed", 450, 1)


async def test_a_write_whose_reply_is_lost_counts_once(relay):
    store, relay.lose = relay.store, 1
    run = await store.runs.update("run", lambda run: run.but(epoch=run.epoch + 1))
    assert (run.epoch, run.version, relay.lose) == (2, 1, 0)
    for state in ("running", "completed"):
        relay.lose = 1
        await store.nodes.put("run", a_node(0, state=state, epoch=2))
        assert [(each.state, each.nodes) for each in await store.nodes.tallies("run")] == [
            (state, 1)
        ]


async def test_apps_on_one_account_do_not_see_each_other(azurite):
    apps = [{"FANFOLD_STORE_NAME": name} for name in ("my-app", "myapp", "名前")]
    apps += [{"WEBSITE_SITE_NAME": f"{'long' * 14}{n}"} for n in range(2)]
    apps += [{SCHEDULER: f"Endpoint=https://{n}.example;TaskHub=default"} for n in range(2)]
    for app in apps:
        async with opened({"AzureWebJobsStorage": azurite} | app) as store:
            assert await store.runs.find() == await store.chats.last("main", "s", 9) == []
            assert await store.runs.create(a_run(), {})
            await store.chats.add("main", "s", [Message("user", "hi")])


def test_an_operator_reaches_an_apps_store_by_its_name_or_its_hub():
    assert store_name({"FANFOLD_STORE_NAME": "Shop"}) == store_name({"WEBSITE_SITE_NAME": "shop"})
    worker = "Endpoint=https://a.example;TaskHub=shop;Authentication=ManagedIdentity"
    operator = "taskhub=shop; Authentication=AzureCLI; endpoint=https://a.example/"
    assert store_name({SCHEDULER: worker}) == store_name({SCHEDULER: operator})
    with pytest.raises(StoreError, match="set FANFOLD_STORE_NAME"):
        store_name({SCHEDULER: "Endpoint=https://a.example"})


async def test_deleting_leaves_only_the_format_stamp_which_a_newer_format_raises(azure_env):
    large = b"x" * 100_000
    async with opened(azure_env) as store:
        await store.runs.create(a_run(session="s", reason=large.decode()), {"input": large})
        await store.nodes.put("run", a_node(0, large))
        await store.chats.add("main", "s", [Message("user", large.decode())])
        await store.chats.attach("main", "s", "rows", large)
        store.logs.append("run", {"event": "e"})
        await store.runs.delete("run")
        await store.chats.delete(before=2**33)

    where = azure_env["AzureWebJobsStorage"], store_name(azure_env)
    async with (
        TableClient.from_connection_string(*where) as table,
        ContainerClient.from_connection_string(*where) as container,
    ):
        assert [name async for name in container.list_blob_names()] == []
        [stamp] = [row async for row in table.list_entities()]
        await table.upsert_entity(stamp | {"version": stamp["version"] + 1})
    async with opened(azure_env) as store:
        with pytest.raises(StoreError, match="upgrade Fanfold"):
            await store.runs.find()


async def test_an_error_names_the_setting_and_shows_no_secret(azure_env, hasty):
    wrong, connection = "d3Jvbmcgc2VjcmV0", azure_env["AzureWebJobsStorage"]
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        down = f"http://127.0.0.1:{unused.getsockname()[1]}/account"
        endpoints = f"TableEndpoint={down};BlobEndpoint={down}"
        for setting, cause in {
            connection.replace(KEY, wrong): "403 Authorization.*check its key",
            f"{endpoints};SharedAccessSignature=sig={wrong}": "can be reached",
            f"AccountKey={wrong}": "is no connection string",
            "": "set AzureWebJobsStorage to",
        }.items():
            with pytest.raises(StoreError, match=cause) as raised:
                async with opened(azure_env | {"AzureWebJobsStorage": setting}) as store:
                    await store.nodes.put("run", a_node())
            assert wrong not in "".join(traceback.format_exception(raised.value))


@pytest.mark.parametrize(
    ("settings", "address", "credential"),
    [
        ({"accountName": "shop"}, "https://shop.queue.core.windows.net/q", "DefaultAzure"),
        (
            {"QUEUESERVICEURI": "https://q.example", "credential": "managedidentity"},
            "https://q.example/q",
            "ManagedIdentity",
        ),
    ],
)
async def test_an_identitys_settings_choose_the_address_and_credential(
    settings, address, credential
):
    """Making a client sends nothing."""
    storage = Account({f"Other__{name}": value for name, value in settings.items()}, "Other")
    queue = storage.queue("q")
    assert (queue.url, type(queue.credential).__name__) == (address, f"{credential}Credential")
    await storage.close()

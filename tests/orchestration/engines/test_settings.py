import asyncio
import sys

import pytest

from fanfold import App
from fanfold.errors import Invalid, StoreError
from fanfold.orchestration.engines.durable.connection import Connection
from fanfold.orchestration.engines.durable.settings import SETTING, Settings
from fanfold.service.background.worker import work
from tests.hub import DurableApp
from tests.support import ask, plan, write_app

ONE = plan(ask("one", "hello"))


async def refusal(root, env):
    with pytest.raises((Invalid, StoreError)) as refused:
        async with App(write_app(root), env=env) as app:
            await app.run(ONE)
    assert not (root / ".fanfold").exists()
    return str(refused.value)


async def test_a_wrong_engine_name_is_refused_with_the_right_one(tmp_path, model):
    said = await refusal(tmp_path, model.env | {"FANFOLD_ENGINE": "durabel"})
    assert "FANFOLD_ENGINE" in said and "did you mean 'durable'" in said


async def test_each_absent_setting_is_named(tmp_path, model, hub):
    assert "AzureWebJobsStorage" in await refusal(tmp_path, model.env | hub.env)
    assert SETTING in await refusal(tmp_path, model.env | {"FANFOLD_ENGINE": "Durable"})


async def test_a_missing_extra_is_named(tmp_path, model, hub, monkeypatch):
    monkeypatch.setitem(sys.modules, "durabletask", None)
    assert "azure extra" in await refusal(tmp_path, model.env | hub.env)


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("127.0.0.1:1", "has no Endpoint"),
        ("Endpoint=http://127.0.0.1:1;Authentication=None", "has no TaskHub"),
        ("Endpoint=http://127.0.0.1:1;TaskHub=a", "has no Authentication"),
        ("Endpoint=127.0.0.1:1;TaskHub=a;Authentication=Managed Identity", "'ManagedIdentity'"),
        ("Endpoint=http://127.0.0.1:1;TaskHub=a;Authentication=DefaultAzure", "unencrypted"),
    ],
)
def test_a_faulty_connection_string_is_explained(text, said):
    with pytest.raises(Invalid, match=said):
        Settings.of({SETTING: text})


@pytest.mark.parametrize("kind", ["DefaultAzure", "managedidentity", "AzureCLI", "Environment"])
async def test_a_connection_string_may_name_an_identity_in_any_case_and_order(kind):
    text = f" taskhub = Hub ;ClientID=7;AUTHENTICATION={kind};Endpoint=https://127.0.0.1:1/;\r\n"
    connection = Connection(settings := Settings.of({SETTING: text}))
    assert (settings.endpoint, settings.hub) == ("https://127.0.0.1:1", "Hub")
    # Neither asks for a token before its first request.
    assert connection.client and connection.worker(1)
    await connection.close()


async def test_a_worker_refuses_the_embedded_engine(tmp_path, model):
    async with App(write_app(tmp_path), env=model.env) as app:
        with pytest.raises(Invalid, match="FANFOLD_ENGINE"):
            await work(app, 1, asyncio.Event())


async def test_a_worker_says_that_its_hub_is_unreachable(open_app, hub):
    app = await open_app(max_activities=0)
    hub.hang_up()
    with pytest.raises(StoreError, match=rf"UNAVAILABLE.*127.0.0.1:{hub.port}"):
        await work(app, 1, asyncio.Event())


async def test_a_worker_without_a_model_does_not_start(tmp_path, hub):
    async with DurableApp(write_app(tmp_path), env=hub.env, max_activities=0) as app:
        with pytest.raises(Invalid, match="OPENAI_API_KEY"):
            await work(app, 1, asyncio.Event())


async def test_a_plan_too_wide_for_the_hub_is_refused_unrun(app, model, monkeypatch):
    monkeypatch.setattr("fanfold.limits.DURABLE_GRAPH_BYTES", 10)
    with pytest.raises(Invalid, match="use for_each"):
        await app.run(ONE)
    assert not await app.runs()


async def test_an_unknown_store_is_refused_without_quoting_it(tmp_path):
    async with App(write_app(tmp_path), env={"FANFOLD_STORE": "sqlite://user:secret@db"}) as app:
        with pytest.raises(Invalid, match="FANFOLD_STORE: is not a store") as refused:
            await app.runs()
    assert "secret" not in str(refused.value)

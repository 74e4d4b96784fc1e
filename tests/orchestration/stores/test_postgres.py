"""What is particular to PostgreSQL: restarts, lost connections, poolers, passwords and machines."""

import asyncio
import secrets
import traceback
from contextlib import AsyncExitStack, asynccontextmanager, suppress

import psycopg
import pytest

from fanfold import App
from fanfold.errors import Invalid, StoreError
from fanfold.orchestration.engines import driver_locks
from fanfold.orchestration.records import Message
from fanfold.orchestration.stores.sql import postgres_store
from tests.orchestration.stores.conftest import a_node, a_run
from tests.postgres import PASSWORD
from tests.scripts import holding, prompts, reached
from tests.support import ask, plan, until, write_app

EACH = plan(ask("each", "${item}", for_each="${input}"))
pooled = pytest.mark.parametrize("store_env", ["pgbouncer"], indirect=True)
pooled_or_not = pytest.mark.parametrize("store_env", ["postgres", "pgbouncer"], indirect=True)


@pytest.fixture
def store_env(request):
    return request.getfixturevalue(f"{getattr(request, 'param', 'postgres')}_env")


@pytest.fixture
async def machine(tmp_path, model, store_env):
    """Opens the app on one store, each time with a home of its own."""
    async with AsyncExitStack() as stack:

        async def open_app(**env):
            home = {"FANFOLD_HOME": str(tmp_path / f".{secrets.token_hex(4)}")}
            app = App(write_app(tmp_path), env=model.env | store_env | home | env)
            return await stack.enter_async_context(app)

        yield open_app


async def half_done(app, model):
    model.script = holding(held := {"2", "3"})
    run = await app.start(EACH, [0, 1, 2, 3])
    await until(lambda: reached(app, run, completed=2, running=2))
    await until(lambda: model.count == 4)
    return run, held


@asynccontextmanager
async def down(postgres):
    await asyncio.to_thread(postgres.stop)
    try:
        yield
    finally:
        await asyncio.to_thread(postgres.start)


@pooled_or_not
async def test_results_that_arrive_while_the_server_is_down_are_kept(machine, model, postgres):
    app = await machine()
    run, held = await half_done(app, model)
    async with down(postgres):
        held.clear()
        await until(lambda: all(request.finished for request in model.requests))
    assert (await app.wait(run))["counts"]["completed"] == model.count == 4


async def test_a_long_outage_is_reported(machine, postgres, monkeypatch):
    app = await machine()
    await app.runs()
    monkeypatch.setattr(postgres_store, "RETRY_SECONDS", 0.05)
    async with down(postgres):
        with pytest.raises(StoreError, match=r"cannot use the store .* in PostgreSQL"):
            await app.store.runs.create(a_run(), {})
    assert await app.store.runs.create(a_run(), {})


@asynccontextmanager
async def losing_answers_to_commits(postgres):
    """The URL of a proxy that passes each commit on, and hangs up in place of its answer."""
    commits = 0

    async def relay(client, to_client):
        server, to_server = await asyncio.open_connection("127.0.0.1", postgres.port)

        async def answer():
            while (data := await server.read(65536)) and not cut:
                to_client.write(data)
            to_client.close()

        nonlocal commits
        cut, answering = False, asyncio.create_task(answer())
        with suppress(ConnectionError):
            while data := await client.read(65536):
                if b"INSERT INTO commits" in data:
                    commits += 1
                    cut = True
                to_server.write(data)
        to_server.close()
        await answering

    async with await asyncio.start_server(relay, "127.0.0.1", 0) as proxy:
        yield postgres.url.replace(str(postgres.port), str(proxy.sockets[0].getsockname()[1]))
    assert commits


async def test_a_commit_whose_answer_is_lost_is_applied_once(machine, postgres):
    async with losing_answers_to_commits(postgres) as url:
        app = await machine(FANFOLD_STORE=url)
        store, said = app.store, [Message("user", "once")]
        assert await store.runs.create(a_run(), {})
        await store.runs.update("run", lambda run: run.but(epoch=run.epoch + 1))
        await store.chats.add("main", "chat", said)
        assert (await store.runs.get("run")).epoch == 2
        assert await store.chats.last("main", "chat", 9) == said
        await app.close()


@pooled_or_not
async def test_a_value_that_the_server_refuses_costs_no_other_write(machine):
    store = (await machine()).store
    await store.runs.create(a_run(), {})
    too_long_for_an_index = store.documents.put("run", secrets.token_hex(9_000), b"")
    refused, _ = await asyncio.gather(
        too_long_for_an_index, store.nodes.put("run", a_node(0)), return_exceptions=True
    )
    assert isinstance(refused, StoreError)
    assert await store.nodes.get("run", "map", 0) == a_node(0)


@pooled_or_not
async def test_many_may_create_the_schema_at_once_and_a_newer_one_is_refused(machine, store_env):
    apps = [await machine() for _ in range(6)]
    assert await asyncio.gather(*(app.runs() for app in apps)) == [[]] * 6
    with psycopg.connect(store_env["FANFOLD_STORE"]) as newer:
        newer.execute(f"UPDATE {store_env['FANFOLD_STORE_NAME']}.format SET version = 99")
    with pytest.raises(StoreError, match=r"format version 99.*upgrade"):
        await (await machine()).runs()


# PL/pgSQL's settings are listed only once a trigger has loaded it.
SESSION = """
    SELECT name, setting FROM pg_settings WHERE name NOT LIKE 'plpgsql.%'
    UNION ALL SELECT 'prepared', statement FROM pg_prepared_statements
    UNION ALL SELECT 'listening', pg_listening_channels()
    UNION ALL SELECT 'locked', objid::text FROM pg_locks
        WHERE locktype = 'advisory' AND pid = pg_backend_pid()
    UNION ALL SELECT 'table', relname FROM pg_class
        WHERE relnamespace IN ('public'::regnamespace, pg_my_temp_schema())
"""


def sessions(pgbouncer):
    """What another client finds on each of the pooler's server connections."""
    with pgbouncer.whole_pool() as clients:
        return {
            client.execute("SELECT pg_backend_pid()").fetchone(): set(client.execute(SESSION))
            for client in clients
        }


@pooled
async def test_a_run_leaves_nothing_on_a_poolers_connections(machine, pgbouncer):
    before = sessions(pgbouncer)
    app = await machine()
    assert (await app.run(EACH, list(range(20))))["counts"]["completed"] == 20
    assert sessions(pgbouncer) == before


@pooled
async def test_apps_behind_one_pooler_keep_to_their_own_schemas(machine, pgbouncer):
    with pgbouncer.whole_pool() as clients:
        for careless in clients:
            careless.execute("SET search_path = elsewhere")
    apps = [await machine(), await machine(FANFOLD_STORE_NAME=f'A "%s?; {secrets.token_hex(4)}')]
    ran = await asyncio.gather(*(app.run(EACH, [0, 1]) for app in apps))
    for app, status in zip(apps, ran, strict=True):
        assert [run["workflow_id"] for run in await app.runs()] == [status["workflow_id"]]
        assert status["counts"]["completed"] == 2


async def test_a_user_needs_no_right_beyond_its_own_schema(machine, postgres, postgres_env):
    name = postgres_env["FANFOLD_STORE_NAME"]
    with psycopg.connect(postgres.url) as admin:
        admin.execute(
            f"CREATE USER {name} PASSWORD '{PASSWORD}'; CREATE SCHEMA AUTHORIZATION {name}"
        )
    app = await machine(FANFOLD_STORE=postgres.url.replace("//fanfold", f"//{name}"))
    assert (await app.run(EACH, ["a\0b"]))["runtime_status"] == "Completed"


@pytest.mark.parametrize(
    ("password", "error"),
    [
        ("hunter2", StoreError),
        ("hunter%402", StoreError),
        *((f"hunter{slip}hunter", Invalid) for slip in ("@", "/", "%", "%ff", " ")),
    ],
)
async def test_no_error_shows_a_password(machine, postgres, password, error):
    app = await machine(FANFOLD_STORE=postgres.url.replace(PASSWORD, password))
    with pytest.raises(error, match="FANFOLD_STORE") as refused:
        await app.runs()
    assert "hunter" not in "".join(traceback.format_exception(refused.value))


@pooled_or_not
async def test_a_machine_leaves_a_run_to_its_driver_until_that_closes(machine, model):
    first, second = await machine(), await machine()
    run, held = await half_done(first, model)
    await second.recover()
    assert not await second.is_abandoned(run)
    assert (await second.find(run)).epoch == 1
    await first.close()
    held.clear()
    assert (await second.wait(run))["counts"]["completed"] == 4
    assert sorted(prompts(model)[4:]) == ["2", "3"]


@pytest.mark.parametrize(("renew_every", "epoch"), [(0.02, 1), (60, 2)])
async def test_a_machine_takes_over_only_from_a_driver_that_stays_silent(
    machine, model, monkeypatch, renew_every, epoch
):
    monkeypatch.setattr(driver_locks, "RENEW_EVERY", renew_every)
    monkeypatch.setattr(driver_locks, "SILENCE", 0)
    monkeypatch.setattr(driver_locks, "SECOND_LOOK", 0.5)
    first, second = await machine(), await machine()
    run, held = await half_done(first, model)
    await second.recover()
    held.clear()
    assert (await second.wait(run))["counts"]["completed"] == 4
    assert (await second.find(run)).epoch == epoch

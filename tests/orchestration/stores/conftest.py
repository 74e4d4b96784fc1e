import secrets
from contextlib import AsyncExitStack

import pytest

from fanfold.orchestration.records import Allowance, Node, Run
from fanfold.orchestration.stores.sql.postgres_store import open_postgres_store
from fanfold.orchestration.stores.sql.sqlite_store import open_sqlite_store
from tests.pgbouncer import running_pgbouncer
from tests.selection import slow


def a_run(id="run", **fields):
    standard = {"agent": "main", "fingerprint": "", "status": "Running", "created": 1.0}
    return Run(id=id, allowance=Allowance(1, 1, 1), updated=1.0, **standard | fields)


def a_node(index=None, result=b"", **fields):
    standard = {"task": "map", "digest": "d", "epoch": 1, "state": "completed", "started": 1.0}
    return Node(index=index, result=result, size=len(result), **standard | fields)


@pytest.fixture
def azure_env(azurite):
    return {"AzureWebJobsStorage": azurite, "FANFOLD_STORE_NAME": secrets.token_hex(8)}


@pytest.fixture
def postgres_env(postgres):
    return postgres.env()


@pytest.fixture
def pgbouncer(postgres):
    with running_pgbouncer(postgres) as pooler:
        yield pooler


@pytest.fixture
def pgbouncer_env(pgbouncer):
    return pgbouncer.env()


@pytest.fixture(params=["sqlite", "postgres", *slow("pgbouncer", "azure")])
async def connect(request, tmp_path):
    """Each call opens the same store again, as another process would."""
    # Asked for now, so that its servers outlast the stores.
    env = request.param != "sqlite" and request.getfixturevalue(f"{request.param}_env")
    async with AsyncExitStack() as stack:

        def connect():
            if request.param == "azure":
                from fanfold.orchestration.stores.azure.azure_store import open_azure_store

                store = open_azure_store(env, tmp_path)
            elif request.param == "sqlite":
                store = open_sqlite_store(tmp_path)
            else:
                store = open_postgres_store(env)
            stack.push_async_callback(store.close)
            return store

        yield connect


@pytest.fixture
async def store(connect):
    """Holds one run, whose id is `run`."""
    store = connect()
    await store.runs.create(a_run(), {"plan": b"{}"})
    return store

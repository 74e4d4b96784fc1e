"""Every test in this folder holds on each engine and each store, though not every pair is tried.

Without `--all`, only those that are marked `durability` run on more than the first.
"""

import secrets
from contextlib import AsyncExitStack

import pytest

from fanfold import App
from tests.hub import REAL_HUB, DurableApp
from tests.selection import backends, slow
from tests.support import write_app
from tests.temporal import TemporalApp

APPS = {"embedded": App, "durable": DurableApp, "temporal": TemporalApp}


@pytest.fixture(
    params=[
        *backends("embedded-sqlite", "durable-azure", "temporal-postgres"),
        *slow("embedded-postgres", "embedded-azure", "durable-sqlite"),
    ]
)
def engine(request):
    return request.param


@pytest.fixture
def env(engine, model, request):
    name, store = engine.split("-")
    env = model.env | {"FANFOLD_STORE": store}
    if name == "durable":
        env |= request.getfixturevalue("hub").env | REAL_HUB
    if name == "temporal":
        env |= request.getfixturevalue("temporal").new_env()
    if store == "postgres":
        env |= request.getfixturevalue("postgres").env()
    if store == "azure":
        env["AzureWebJobsStorage"] = request.getfixturevalue("azurite")
        env["FANFOLD_STORE_NAME"] = f"t{secrets.token_hex(8)}"
    return env


@pytest.fixture
async def open_app(engine, env, tmp_path):
    """Write the app folder and open it. Opening it again is a restart, if the first was closed."""
    kind = APPS[engine.partition("-")[0]]
    async with AsyncExitStack() as stack:

        async def open_app(files=None, **settings):
            root = write_app(tmp_path, files, **settings)
            return await stack.enter_async_context(kind(root, env=env))

        yield open_app


@pytest.fixture
async def app(open_app):
    return await open_app()

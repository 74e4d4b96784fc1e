import asyncio
import re
import signal
import sqlite3
from contextlib import closing
from dataclasses import replace
from types import SimpleNamespace

import httpx2
import pytest

from fanfold.service.background import readiness
from fanfold.testing import Error
from tests.hub import DurableApp, with_a_store
from tests.service.cli.shell import Shell, read_until
from tests.service.http.conftest import Gate
from tests.support import ask, plan, until, write_app

READY, NOT_READY = (200, {"status": "ready"}), (503, {"status": "not ready"})
ALIVE = (200, {"status": "healthy"})


async def probe(client, path="/ready"):
    reply = await client.get(path)
    return reply.status_code, reply.json()


async def becomes(client, wanted):
    async def matches():
        return await probe(client) == wanted

    await until(matches)


@pytest.fixture
def prober(site, monkeypatch):
    monkeypatch.setattr(readiness, "FRESH", 0)
    return site.client()


async def test_a_model_that_is_down_leaves_a_server_ready(site, prober, model):
    model.script = lambda _: Error(503)
    await site.start(plan(ask("a", "Go.")))
    await until(lambda: model.count)
    assert await probe(prober) == READY


async def test_a_broken_store_is_named_only_in_the_log_and_only_once(site, prober, caplog):
    assert await probe(prober) == READY
    with closing(sqlite3.connect(site.app.home / "fanfold.db")) as database:
        database.execute("ALTER TABLE runs RENAME TO elsewhere")
        assert [await probe(prober), await probe(prober)] == [NOT_READY] * 2
        assert await probe(prober, "/health") == ALIVE
        database.execute("ALTER TABLE elsewhere RENAME TO runs")
    assert await probe(prober) == READY
    [warning] = [line for line in caplog.messages if "not_ready" in line]
    assert "no such table" in warning


@pytest.fixture
def held_reads(site):
    """From now on, reading a run waits for `release`."""
    store, held = site.app.store, SimpleNamespace(count=0, release=asyncio.Event())

    async def get(run_id):
        held.count += 1
        await held.release.wait()
        return await store.runs.get(run_id)

    site.app.store = replace(store, runs=SimpleNamespace(get=get, find=store.runs.find))
    return held


async def test_probes_do_not_pile_up_on_a_store_that_hangs(prober, held_reads, monkeypatch):
    monkeypatch.setattr(readiness, "TIMEOUT", 0.05)
    for _ in range(2):
        assert await asyncio.gather(*(probe(prober) for _ in range(20))) == [NOT_READY] * 20
    assert held_reads.count == 1
    held_reads.release.set()
    await becomes(prober, READY)


async def test_probes_in_quick_succession_share_a_read(prober, held_reads, monkeypatch):
    monkeypatch.setattr(readiness, "FRESH", 60)
    held_reads.release.set()
    assert [await probe(prober) for _ in range(5)] == [READY] * 5
    assert held_reads.count == 1


async def test_a_server_that_is_stopping_is_not_ready(site, prober):
    await site.app.turns.finish()
    assert await probe(prober) == NOT_READY


async def test_a_worker_that_is_finishing_its_calls_is_alive_but_not_ready(tmp_path, model, hub):
    model.script, env = (gate := Gate()).holding("done"), with_a_store(model.env | hub.env)
    with Shell(write_app(tmp_path), env) as fanfold:
        worker = fanfold.start("worker", "--port", "0")
        line = await asyncio.to_thread(read_until, worker.stderr, "probes_served")
        url = f"http://127.0.0.1:{re.search(r'port=([0-9]+)', line)[1]}/api"
        async with (
            httpx2.AsyncClient(base_url=url, timeout=30, trust_env=False) as prober,
            DurableApp(tmp_path, env=env, max_activities=0) as app,
        ):
            await becomes(prober, READY)
            await app.start(plan(ask("a", "Go.")))
            await until(lambda: model.count)
            worker.send_signal(signal.SIGTERM)
            await becomes(prober, NOT_READY)
            assert await probe(prober, "/health") == ALIVE
            gate.open = True
            await until(lambda: worker.poll() is not None)

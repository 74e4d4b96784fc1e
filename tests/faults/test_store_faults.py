import asyncio
import resource
import sqlite3
import stat
from contextlib import closing, contextmanager

import pytest

from fanfold import App
from fanfold.errors import StoreError
from fanfold.orchestration.stores.sql import sqlite_store
from tests.scripts import holding, prompts, reached
from tests.support import ask, call, plan, until, write_app

EACH = plan(ask("each", "${item}", for_each="${input}"))


@pytest.fixture
async def app(tmp_path, model):
    async with App(write_app(tmp_path), env=model.env) as app:
        yield app


def file_of(app):
    return app.root / ".fanfold/fanfold.db"


@contextmanager
def locked(app):
    with closing(sqlite3.connect(file_of(app), isolation_level=None)) as intruder:
        intruder.execute("BEGIN IMMEDIATE")
        yield


@contextmanager
def disk_full(app):
    """No file of this process may grow."""
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    size = file_of(app).with_name("fanfold.db-wal").stat().st_size
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


async def half_done(app, model):
    model.script = holding(held := {"2", "3"})
    run = await app.start(EACH, [0, 1, 2, 3])
    await until(lambda: reached(app, run, completed=2, running=2))
    await until(lambda: model.count == 4)
    await app.store.documents.put(run, "flush", b"")
    return run, held


@pytest.mark.parametrize("fault", [locked, disk_full])
async def test_results_wait_in_memory_through_a_short_outage(app, model, fault):
    run, held = await half_done(app, model)
    with fault(app):
        held.clear()
        await asyncio.sleep(0.3)
        assert (await app.status(run))["counts"]["completed"] == 2
    assert (await app.wait(run))["counts"]["completed"] == 4
    assert model.count == 4


@pytest.mark.parametrize("fault", [locked, disk_full])
async def test_a_long_outage_is_reported_and_the_run_goes_on_after_it(
    app, model, fault, monkeypatch
):
    run, held = await half_done(app, model)
    monkeypatch.setattr(sqlite_store, "RETRY_SECONDS", 0.1)
    with fault(app):
        held.clear()
        for _ in range(2):
            with pytest.raises(StoreError, match=r"cannot use the store .*fanfold\.db"):
                await app.wait(run)
        assert model.count == 4
    monkeypatch.undo()
    assert (await app.wait(run))["counts"]["completed"] == 4
    assert sorted(prompts(model)[4:]) == ["2", "3"]


async def test_a_damaged_store_is_named_and_left_alone(app):
    await app.run(plan(call("a", "echo")))
    await app.close()
    file_of(app).write_bytes(damaged := b"\xff" * 100 + file_of(app).read_bytes()[100:])
    with pytest.raises(StoreError, match="restore it from a backup"):
        await app.runs()
    assert file_of(app).read_bytes() == damaged


async def test_a_store_from_a_newer_version_is_refused(app):
    await app.runs()
    await app.close()
    with closing(sqlite3.connect(file_of(app))) as newer:
        newer.execute("PRAGMA user_version = 99")
    with pytest.raises(StoreError, match=r"format version 99.*upgrade"):
        await app.runs()


async def test_only_its_owner_can_read_the_store(app):
    await app.run(plan(call("a", "echo")))
    home = file_of(app).parent
    assert not [
        path for path in (home, *home.rglob("*")) if stat.S_IMODE(path.stat().st_mode) & 0o77
    ]


async def test_a_second_app_watches_a_run_and_takes_over_when_its_driver_goes(app, model):
    run, held = await half_done(app, model)
    async with App(app.root, env=model.env) as other:
        assert (await other.wait(run, timeout=0.3))["runtime_status"] == "Running"
        assert model.count == 4
        await app.close()
        held.clear()
        assert (await other.wait(run))["counts"]["completed"] == 4
    assert sorted(prompts(model)[4:]) == ["2", "3"]

"""Limits under `models:` hold for all the processes that share a store."""

import asyncio
import secrets
from contextlib import AsyncExitStack

import pytest

from fanfold import App
from fanfold.specialists.models import shared_limiter
from fanfold.testing import Reply
from tests.scripts import reached
from tests.service.cli.shell import Shell
from tests.support import ask, plan, until, write_app


def limited(root, **limits):
    config = f"model: m\nmodels:\n  m: {limits}\n"
    return write_app(root, {"agents.config.yaml": config})


def each_of(name):
    return plan(ask("each", name + " ${item}", for_each="${input}"))


def senders(requests):
    return {request.prompt.split()[0] for request in requests}


def taking(seconds):
    return lambda _: asyncio.sleep(seconds, "done")


def start(shell, name):
    files = shell.save(f"{name}.json", each_of(name)), shell.save("in.json", list(range(2_000)))
    return shell.start("run", files[0], "--input", files[1])


@pytest.fixture
async def open_app(model, monkeypatch):
    monkeypatch.setattr(shared_limiter, "RENEW_EVERY", 0.02)
    monkeypatch.setattr(shared_limiter, "IDLE", 0.1)
    async with AsyncExitStack() as stack:
        yield lambda root: stack.enter_async_context(App(root, env=model.env))


@pytest.mark.slow
@pytest.mark.parametrize("store", ["sqlite", "postgres", "azure"])
async def test_two_processes_stay_within_the_limits_together(store, tmp_path, model, request):
    env, model.script = model.env, taking(0.1)
    if store == "postgres":
        env |= request.getfixturevalue("postgres").env()
    if store == "azure":
        env |= {"FANFOLD_STORE": store, "FANFOLD_STORE_NAME": secrets.token_hex(8)}
        env["AzureWebJobsStorage"] = request.getfixturevalue("azurite")
    with Shell(limited(tmp_path, max_concurrency=4, requests_per_minute=1_800), env) as shell:
        first, _ = start(shell, "first"), start(shell, "second")
        await until(lambda: len(senders(model.requests)) == 2, 90)
        both = model.count
        await until(lambda: model.count > both + 30)
        together = model.requests[both:]
        assert (model.peak <= 4, senders(together)) == (True, {"first", "second"})
        # Each alone would send 30 a second. A busy machine may deliver some of them late.
        assert len(together) / (together[-1].started - together[0].started) < 40

        if store == "sqlite":
            first.kill()
            await until(
                lambda: all(each.finished for each in model.requests if "first" in each.prompt)
            )
            model.script, model.peak = taking(0.3), 0
            await until(lambda: model.peak == 4)


async def test_a_limit_too_small_to_divide_is_taken_in_turns(open_app, tmp_path, model):
    root, model.script = limited(tmp_path, max_concurrency=1), taking(0.02)
    long, short = await open_app(root), await open_app(root)
    run = await long.start(each_of("long"), list(range(5_000)))
    await until(lambda: model.count)
    assert (await short.run(each_of("short"), [1]))["runtime_status"] == "Completed"
    sent = model.count
    await until(lambda: model.count > sent + 3)
    assert model.peak == 1 and (await long.find(run)).active


async def test_an_idle_process_leaves_the_whole_limit_to_the_others(open_app, tmp_path, model):
    root = limited(tmp_path, max_concurrency=6)
    idle, busy = await open_app(root), await open_app(root)
    await idle.run(each_of("idle"), [1])
    model.script = lambda _: until(lambda: model.peak >= 6 and "done")
    await busy.run(each_of("busy"), list(range(12)))
    assert model.peak == 6


async def test_tokens_count_for_a_minute_after_their_process_has_gone(open_app, tmp_path, model):
    root = limited(tmp_path, tokens_per_minute=10_000)
    model.script = lambda _: Reply("done", usage=(3_000, 0))
    gone, staying = await open_app(root), await open_app(root)
    for _ in range(2):
        await gone.run(each_of("gone"), ["word " * 2_000])
    await gone.close()
    run = await staying.start(each_of("staying"), ["word " * 2_000] * 3)
    await until(lambda: reached(staying, run, completed=1))
    assert (await staying.wait(run, timeout=0.5))["counts"]["completed"] == 1
    assert model.count == 3


@pytest.mark.parametrize(("limits", "most"), [({}, 0), ({"max_concurrency": 8}, 60)])
async def test_no_request_waits_for_the_store(tmp_path, model, monkeypatch, limits, most):
    env = model.env | {"FANFOLD_REUSE": "true"}
    async with App(limited(tmp_path, model="m", **limits), env=env) as app:
        hold, holds = app.store.leases.hold, []
        monkeypatch.setattr(app.store.leases, "hold", lambda *a: holds.append(a) or hold(*a))
        await app.run(each_of("item"), list(range(300)))
    assert len(holds) <= most

"""A provider that misbehaves on the wire."""

import asyncio

import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer

from fanfold import App, limits
from fanfold.testing import Reply
from tests.scripts import CONTINUE, resumed
from tests.support import ask, plan, specialist, write_app

FAILED = "workflow_subagent_execution_failed"
WHOLE = b'{"choices": [{"message": {"content": "ok"}}]}'


def reply(body):
    return web.Response(body=body, content_type="application/json")


async def hang(_):
    await asyncio.sleep(60)


async def drop(request):
    request.transport.abort()
    return web.Response()


async def break_off(request):
    response = web.StreamResponse(headers={"content-length": str(len(WHOLE))})
    await response.prepare(request)
    await response.write(WHOLE[:20])
    request.transport.abort()
    return response


def sending(body):
    return lambda _: asyncio.sleep(0, reply(body))


@pytest.mark.parametrize(
    ("fault", "code"),
    [
        (hang, "subagent_timeout"),
        (drop, FAILED),
        (break_off, FAILED),
        (sending(WHOLE[:-5]), FAILED),
        (sending(b'{"more": ' + b"[" * 100_000), FAILED),
    ],
)
async def test_one_broken_exchange_costs_only_its_item(tmp_path, monkeypatch, fault, code):
    monkeypatch.setattr(limits, "OUTAGE_TRIES", 1)
    broken, asked = {"4"}, []

    async def handle(request):
        asked.append(prompt := (await request.json())["messages"][-1]["content"])
        return await fault(request) if prompt in broken else reply(WHOLE)

    keys = "timeout: 1\n" if fault is hang else ""
    root = write_app(tmp_path, {"analyst.agent.md": specialist("analyst", keys)})
    async with (
        RawTestServer(handle, handler_cancellation=True) as server,
        App(root, env={"OPENAI_BASE_URL": str(server.make_url("/v1"))}) as app,
    ):
        each = ask("each", "${item}", for_each=list(range(9)), execution=CONTINUE)
        status = await app.run(plan(each))
        assert status["missing"] == [{"node_id": "each[4]", "code": code, "item": "4"}]
        assert (status["partial"], status["counts"]["completed"]) == (True, 8)
        broken.clear()
        assert (await resumed(app, status))["counts"]["completed"] == 9
    assert asked[9:] == ["4"] * (2 if fault is hang else 1)


@pytest.mark.parametrize("count", [-1_000_000, 2**63])
async def test_a_token_count_that_cannot_be_true_is_estimated_instead(tmp_path, model, count):
    model.script = lambda _: Reply("ok", usage=(count, 1))
    async with App(write_app(tmp_path), env=model.env) as app:
        status = await app.run(plan(ask("a", "x")))
    assert status["runtime_status"] == "Completed"
    assert 0 < status["usage"]["total_tokens"] < 1000

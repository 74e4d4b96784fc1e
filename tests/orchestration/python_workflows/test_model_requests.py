"""A workflow's own clients are counted, and keep to the run's budgets and the models' limits."""

import asyncio
import time

import pytest

from fanfold.service.cli.views import spending_of_run
from fanfold.testing import Call, Error, Reply
from tests.orchestration.python_workflows.flows import agents, flow, result, steps
from tests.support import ask, plan, until

PRICED = "models: {m: {input_price: 1000, output_price: 2000}}"


def one_step(model, body, how="", config=PRICED):
    code = f"""
from agent_framework import Message

@executor
async def step(text: str, ctx: WorkflowContext[Never, str]):
    {body}
    await ctx.yield_output(str(reply))
"""
    return flow(agents(model) + code, "chain(step)", how) | {"agents.config.yaml": config}


@pytest.mark.parametrize(
    "body",
    [
        "reply = await agent('a').run(text)",
        "reply = ''.join([each.text async for each in agent('a').run(text, stream=True)])",
        "reply = await client().get_response([Message('user', [text])])",
        "reply = await asyncio.to_thread(lambda: asyncio.run(agent('a').run(text)))",
    ],
    ids=["agent", "stream", "client", "thread"],
)
async def test_a_client_that_an_executor_builds_is_counted_and_priced(open_app, model, body):
    model.script = lambda request: Reply("two words", usage=(70, 30))
    app = await open_app(one_step(model, body))
    status = await app.run("flow", "x")
    assert status["output"]["results"] == {"flow": "two words"}
    assert (status["usage"]["total_tokens"], status["usage"]["cost"]) == (100, pytest.approx(0.13))


async def test_a_listed_model_needs_no_entry_to_be_priced(open_app, model):
    model.script = lambda request: Reply("words", usage=(1000, 1000))
    body = "reply = await Agent(client=client('gpt-6-luna')).run(text)"
    app = await open_app(one_step(model, body))
    assert (await app.run("flow", "x"))["usage"]["cost"] == pytest.approx(0.0006)


async def test_an_agent_that_is_another_agents_tool_is_counted_within_one_slot(open_app, model):
    model.script = lambda request: (
        Call("inner", task="t") if request.tools and not request.tool_results else "done"
    )
    body = "reply = await agent('outer', tools=[agent('inner').as_tool()]).run(text)"
    app = await open_app(one_step(model, body, config="models: {m: {max_concurrency: 1}}"))
    usage = (await app.run("flow", "x"))["usage"]
    assert (usage["bought_replies"], model.count) == (3, 3)
    assert (usage["cost"], usage["unpriced_models"]) == (None, ["m"])


async def test_an_executor_cannot_catch_the_end_of_its_budget(open_app, model):
    model.script = lambda request: Reply("words", usage=(100, 450))
    body = """for _ in range(3):
        try:
            reply = await agent('a').run(text)
        except Exception:
            mark(reply := "fallback")"""
    app = await open_app(one_step(model, body, "max_cost=2.5"))
    status = await app.run("flow", "x")
    assert status["error"]["code"] == "workflow_cost_limit_exceeded"
    assert (status["runtime_status"], model.count, steps(app)) == ("Suspended", 2, [])
    await app.resume(status["workflow_id"], max_cost=10)
    assert await result(app, status["workflow_id"]) == "words"


async def test_requests_side_by_side_do_not_all_pass_the_budget(open_app, model):
    model.script = lambda request: Reply("words", usage=(100, 900))
    body = "reply = await asyncio.gather(*(agent('a').run(text) for _ in range(9)))"
    app = await open_app(one_step(model, body, "max_tokens=3500"))
    status = await app.run("flow", "x")
    assert (status["runtime_status"], status["usage"]["total_tokens"]) == ("Suspended", 3000)
    assert model.count == 3


@pytest.mark.parametrize("stream", [False, True])
async def test_a_suspended_step_buys_no_reply_twice(open_app, model, stream):
    def script(request):
        calls = [] if request.tool_results else [Call("look")]
        return Reply("" if calls else f"reply {request.number}", calls=calls, usage=(100, 9900))

    model.script = script
    text = "''.join([each.text async for each in run])" if stream else "(await run).text"
    body = f"""def look(): return "seen"
    reply = []
    for _ in range(3):
        run = agent('a', tools=[look]).run(text, stream={stream})
        reply.append({text})"""
    app = await open_app(one_step(model, body, "max_tokens=35_000"))
    run = (await app.run("flow", "x"))["workflow_id"]
    await app.resume(run, max_tokens=55_000)
    assert (await app.wait(run))["runtime_status"] == "Suspended"
    await app.resume(run, max_tokens=65_000)
    assert await result(app, run) == "['reply 2', 'reply 4', 'reply 6']"
    assert ((await app.status(run))["usage"]["total_tokens"], model.count) == (60_000, 6)


async def test_an_executor_never_sees_a_reply_that_the_budget_cut_off(open_app, model):
    model.script = lambda request: Reply("all the words", usage=(100, 20_000))
    body = "reply = await agent('a').run(text)"
    app = await open_app(one_step(model, body, "max_tokens=10_000"))
    status = await app.run("flow", "x")
    assert (status["runtime_status"], status["usage"]["total_tokens"] <= 10_000) == ("Suspended", 1)
    await app.resume(status["workflow_id"], max_tokens=100_000)
    assert await result(app, status["workflow_id"]) == "all the words"


async def test_max_cost_sends_nothing_to_a_model_without_a_price(open_app, model):
    app = await open_app(
        one_step(model, "reply = await agent('a').run(text)", "max_cost=1", "models: {}")
    )
    status = await app.run("flow", "x")
    assert (status["error"]["code"], model.count) == ("workflow_price_unknown", 0)


async def test_workflows_and_specialists_share_a_models_limit(open_app, model):
    async def slowly(request):
        await until(lambda: model.peak >= 2)
        await asyncio.sleep(0.05)
        return "words"

    model.script = slowly
    body = "reply = await asyncio.gather(*(agent('a').run(text) for _ in range(4)))"
    config = "model: alias\nmodels: {alias: {model: m, max_concurrency: 2}}"
    app = await open_app(one_step(model, body, config=config))
    each = plan(ask("each", "${item}", for_each="${input}"))
    ended = await asyncio.gather(app.run("flow", "x"), app.run("flow", "y"), app.run(each, [1, 2]))
    assert [status["usage"]["bought_replies"] for status in ended] == [4, 4, 2]
    assert model.peak == 2


async def test_a_wait_for_the_rate_limit_is_not_the_workflows_time(open_app, model):
    body = "reply = await asyncio.gather(*(agent('a').run(text) for _ in range(3)))"
    app = await open_app(
        one_step(model, body, "timeout=1", "models: {m: {requests_per_minute: 75}}")
    )
    began = time.monotonic()
    assert (await app.run("flow", "x"))["runtime_status"] == "Completed"
    assert model.requests[-1].started - began >= 2 * 60 / 75


async def test_a_rate_limit_is_waited_out_and_other_errors_reach_the_executor(open_app, model):
    busy = Error(429, headers={"retry-after-ms": "1"})
    model.script = lambda request: busy if request.number < 5 else Error(400, "no such thing")
    body = """try:
        reply = await agent('a').run(text)
    except Exception as error:
        reply = type(error).__name__"""
    app = await open_app(one_step(model, body))
    assert await result(app, await app.start("flow", "x")) == "ChatClientException"
    assert model.count == 5


async def test_a_request_that_no_chat_client_sent_is_not_shown_as_free(open_app, model):
    body = "reply = await client().client.chat.completions.create(model='m', messages=[])"
    status = await (await open_app(one_step(model, body))).run("flow", "x")
    assert (model.count, status["usage"]["cost"]) == (1, None)
    assert spending_of_run(status).startswith("usage unknown")

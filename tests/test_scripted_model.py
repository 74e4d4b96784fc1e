import asyncio

import openai
import pytest

from fanfold import App
from fanfold.testing import Call, Error, ScriptedModel
from tests.support import ask, plan, write_app

ASKED = {"model": "m", "messages": [{"role": "user", "content": "hello"}]}


def client(model):
    return openai.AsyncOpenAI(base_url=model.url, api_key="x", max_retries=0)


async def test_the_official_client_reads_its_replies_streams_and_errors():
    answers = iter([Call("find", name="x"), "A reply of several chunks.", Error(429, "slow")])
    with ScriptedModel(lambda _: next(answers)) as model:
        async with client(model) as sdk:
            reply = await sdk.chat.completions.create(**ASKED)
            assert reply.choices[0].message.tool_calls[0].function.arguments == '{"name":"x"}'
            async with sdk.chat.completions.stream(**ASKED) as stream:
                whole = await stream.get_final_completion()
            assert whole.choices[0].message.content == "A reply of several chunks."
            assert whole.usage.total_tokens > 0
            with pytest.raises(openai.RateLimitError, match="slow"):
                await sdk.chat.completions.create(**ASKED)
    assert [request.prompt for request in model.requests] == ["hello"] * 3


async def test_it_tracks_how_many_requests_were_open_at_once():
    all_here = asyncio.Barrier(5)
    with ScriptedModel(lambda _: all_here.wait(), record=False) as model:
        async with client(model) as sdk:
            await asyncio.gather(*(sdk.chat.completions.create(**ASKED) for _ in range(5)))
    assert (model.peak, model.count, model.requests) == (5, 5, [])


async def test_a_mistake_in_the_script_fails_the_test_that_holds_it():
    with pytest.raises(ZeroDivisionError), ScriptedModel(lambda _: 1 / 0) as model:
        async with client(model) as sdk:
            with pytest.raises(openai.BadRequestError):
                await sdk.chat.completions.create(**ASKED)


async def test_it_answers_for_the_models_of_other_providers_too(tmp_path):
    files = {"agents.config.yaml": "model: m\nmodels: {m: {provider: anthropic}}"}
    with ScriptedModel(lambda _: "Scripted.") as model:
        async with App(write_app(tmp_path, files), env=model.env) as app:
            status = await app.run(plan(ask("a", "Go.")))
    assert status["output"]["results"]["a"]["text"] == "Scripted."

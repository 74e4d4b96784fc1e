"""A model that nobody scripted. It is tiny, so only the easiest answers are judged."""

import httpx2
import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer

from fanfold import App
from fanfold.usage import Usage
from tests.support import ask, plan, write_app

pytestmark = pytest.mark.timeout(600)

CAPITALS = {"France": "Paris", "Italy": "Rome", "Japan": "Tokyo", "Germany": "Berlin"}
CITY = {
    "type": "object",
    "properties": {"capital": {"type": "string"}},
    "required": ["capital"],
    "additionalProperties": False,
}
NOTES = [
    f"Day {day}: the baker rose early, lit the oven and sold fresh bread." for day in range(60)
]
SUMMARY = "Notes:\n${items}\n\nIn one short sentence, what did the baker sell?"


@pytest.fixture
async def app(llama, tmp_path):
    async with App(write_app(tmp_path / "app"), env={"OPENAI_BASE_URL": llama}) as app:
        yield app


async def test_a_structured_map_is_reduced_to_one_answer(app):
    question = "What is the capital of ${item}?"
    status = await app.run(
        plan(
            ask("each", question, for_each="${input}", response_schema=CITY),
            ask("all", "${items}\nList these cities.", "writer", reduce="${each.result}"),
        ),
        list(CAPITALS),
    )
    assert status["runtime_status"] == "Completed", status["error"]
    results = status["output"]["results"]
    assert [entry["result"]["data"]["capital"] for entry in results["each"]] == [*CAPITALS.values()]
    assert "Paris" in results["all"]["text"]
    assert status["usage"]["total_tokens"] > 0


async def test_a_reduce_that_overflows_an_unknown_window_is_split(app):
    status = await app.run(plan(ask("all", SUMMARY, "writer", reduce="${input}")), NOTES)
    assert status["runtime_status"] == "Completed", status["error"]
    assert "bread" in status["output"]["results"]["all"]["text"]
    errors = [entry.get("error", "") async for entry in app.logs(status["workflow_id"])]
    assert any("exceed_context_size_error" in error for error in errors)


async def test_a_model_that_refuses_chat_completions_converses_through_responses(llama, tmp_path):
    async def responses_only(request):
        if request.path != "/v1/responses":
            return web.Response(status=404, text="This model is only supported in v1/responses.")
        async with httpx2.AsyncClient(trust_env=False, timeout=None) as http:
            reply = await http.post(f"{llama}/responses", json=await request.json())
        kind = {"content-type": reply.headers["content-type"]}
        return web.Response(status=reply.status_code, body=reply.content, headers=kind)

    history = [
        ("user", "What is the capital of Italy?"),
        ("assistant", "Rome."),
        ("user", "What is the capital of France?"),
    ]
    async with RawTestServer(responses_only) as proxy:
        env, events = {"OPENAI_BASE_URL": str(proxy.make_url("/v1"))}, []
        async with App(write_app(tmp_path / "app"), env=env) as app:
            status = await app.run(plan(ask("one", history[0][1])))
            reply = await app.runner.converse(
                "analyst", history, usage=Usage(), requester="chat", on_event=events.append
            )
    assert "Rome" in status["output"]["results"]["one"]["text"]
    assert "Paris" in reply.text
    assert "".join(event["content"] for event in events) == reply.text

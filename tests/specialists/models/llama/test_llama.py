"""A model that nobody scripted. It is tiny, so only the easiest answers are judged."""

import json
from pathlib import Path

import pytest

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


WEATHER = '''
def get_weather(city: str) -> str:
    """Get the weather in a city."""
    return f"It is {dict(Paris=17, Rome=29)[city]} degrees in {city}."
'''
WITH_TOOLS = ["--chat-template-file", str(Path(__file__).with_name("tools.jinja"))]


@pytest.mark.parametrize("llama_options", [[*WITH_TOOLS, "--ctx-size", "2048"]], ids=["tools"])
@pytest.mark.parametrize(
    "entry", [{"api": "chat"}, {"api": "responses"}, {"provider": "anthropic"}], ids=str
)
async def test_a_map_calls_a_tool_and_a_chat_streams_through_each_api(llama, tmp_path, entry):
    config = {
        "model": "small",
        "models": {"small": {"base_url": llama, **entry}},
        "agent_configuration": {"temperature": 0, "max_output_tokens": 80},
    }
    files = {
        "agents.config.yaml": json.dumps(config),
        "analyst.agent.md": "---\nname: Analyst\n---\nYou look things up.",
        "tools/weather.py": WEATHER,
    }
    question, events = "What is the weather in ${item}?", []
    async with App(write_app(tmp_path / "app", files), env={}) as app:
        status = await app.run(plan(ask("each", question, for_each=["Paris", "Rome"])))
        assert status["runtime_status"] == "Completed", status["error"]
        history = [("user", "What is the weather in Rome?")]
        reply = await app.runner.converse(
            "analyst", history, usage=Usage(), requester="chat", on_event=events.append
        )
    paris, rome = (entry["result"]["text"] for entry in status["output"]["results"]["each"])
    assert ("17" in paris, "29" in rome, "29" in reply.text) == (True, True, True)
    assert "".join(event.get("content", "") for event in events).endswith(reply.text)

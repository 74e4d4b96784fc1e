"""Models that refuse Chat Completions. Requests are held to the OpenAI SDK's own types."""

import json

import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer
from openai.types.responses.response_create_params import ResponseCreateParamsBase
from pydantic import TypeAdapter

from fanfold import limits

NO_TOOLS = (
    "Function tools with reasoning_effort are not supported for m in /v1/chat/completions. "
    "To use function tools, use /v1/responses or set reasoning_effort to 'none'."
)
TOOL = '''
def double(number: int, note: str = "") -> int:
    """Double a number."""
    return number * 2
'''
THOUGHT = {"type": "reasoning", "content": [{"type": "reasoning_text", "text": "Hmm."}]}
CALL = {"type": "function_call", "call_id": "c1", "name": "double", "arguments": '{"number": 21}'}
PARAMETERS = TypeAdapter(ResponseCreateParamsBase)


def said(text, **more):
    message = {"type": "message", "content": [{"type": "output_text", "text": text}]}
    usage = {"input_tokens": 10, "output_tokens": 5}
    return {"status": "completed", "output": [THOUGHT, message], "usage": usage, **more}


@pytest.fixture
async def provider(rig):
    """An app whose provider gives these responses in turn. A list is a stream of events."""
    answers, refusals, paths, bodies = [], [], [], []

    async def handle(request):
        paths.append(request.path)
        if request.path.endswith("/chat/completions"):
            status, message = refusals[0]
            return web.json_response({"error": {"message": message}}, status=status)
        bodies.append(await request.json())
        if isinstance(answer := answers.pop(0), dict):
            return web.json_response(answer)
        text = "".join(f"event: {e['type']}\ndata: {json.dumps(e)}\n\n" for e in answer)
        return web.Response(text=text, content_type="text/event-stream")

    async with RawTestServer(handle) as server:

        def start(*given, refusal=(400, NO_TOOLS), url="OPENAI_BASE_URL", env=None, **options):
            answers.extend(given)
            refusals.append(refusal)
            app = rig(env=lambda _: {url: str(server.make_url("/v1")), **(env or {})}, **options)
            return app, paths, bodies

        yield start
    for body in bodies:
        assert body.keys() <= {"stream", *ResponseCreateParamsBase.__annotations__}
        list(PARAMETERS.validate_python(body).get("tools", ()))  # Iterables are checked lazily.


async def test_a_tool_loop_moves_to_responses_and_stays_there(provider):
    app, paths, bodies = provider(
        {"output": [THOUGHT, CALL]},
        said("42"),
        tools=TOOL,
        keys="agent_configuration: {max_output_tokens: 50}",
        env={"AZURE_FUNCTIONS_AGENTS_REASONING_EFFORT": "high"},
    )
    assert (await app.ask())["text"] == "42"
    assert paths == ["/v1/chat/completions", "/v1/responses", "/v1/responses"]
    last = bodies[1]
    assert last["input"] == [
        {"type": "message", "role": "system", "content": "You review."},
        {"type": "message", "role": "user", "content": "task"},
        CALL,
        {"type": "function_call_output", "call_id": "c1", "output": "42"},
    ]
    assert (last["store"], last["tools"][0]["strict"]) == (False, False)
    assert (last["reasoning"], last["max_output_tokens"]) == ({"effort": "high"}, 50)


@pytest.mark.parametrize(
    "refusal",
    [
        (404, "This model is only supported in v1/responses and not in v1/chat/completions."),
        (404, "This is not a chat model and thus not supported in the v1/chat/completions"),
        (400, "The chatCompletion operation does not work with the specified model, m."),
        (400, "The requested operation is unsupported."),
    ],
)
async def test_each_refusal_of_chat_is_understood_and_a_schema_goes_along(provider, refusal):
    azure = {"AZURE_OPENAI_API_KEY": "fake", "AZURE_OPENAI_API_VERSION": "2024-10-21"}
    app, paths, bodies = provider(
        said('{"n": 1}'), refusal=refusal, url="AZURE_OPENAI_ENDPOINT", env=azure
    )
    assert (await app.ask(schema={"type": "object"}))["data"] == {"n": 1}
    assert paths[-1] == "/openai/v1/responses"
    assert bodies[0]["text"]["format"]["schema"] == {"type": "object"}
    assert app.usage.total_tokens == 15


@pytest.mark.parametrize(
    ("response", "code"),
    [
        (
            said("half", status="incomplete", incomplete_details={"reason": "max_output_tokens"}),
            "subagent_output_truncated",
        ),
        (
            said("half", status="incomplete", incomplete_details={"reason": "content_filter"}),
            "subagent_content_filtered",
        ),
        (
            {"output": [{"type": "message", "content": [{"type": "refusal", "refusal": "No."}]}]},
            "subagent_refused",
        ),
        ({"output": [THOUGHT]}, "subagent_output_empty"),
        (said("half", status="failed"), "workflow_subagent_execution_failed"),
    ],
)
async def test_a_response_that_is_not_whole_is_a_failure(provider, monkeypatch, response, code):
    monkeypatch.setattr(limits, "OUTAGE_TRIES", 1)
    app, *_ = provider(response)
    assert (await app.failure()).code == code


async def test_a_stream_is_an_answer_only_once_it_has_completed(provider):
    begun = [
        {"type": "response.created", "response": {"status": "in_progress"}},
        {"type": "response.output_text.delta", "delta": "Hi"},
    ]
    app, *_ = provider([*begun, {"type": "response.completed", "response": said("Hi")}], begun)
    events = []
    assert (await app.converse(on_event=events.append)).text == "Hi"
    assert events == [{"type": "delta", "content": "Hi"}]
    assert (await app.failure(app.converse(on_event=events.append))).severity == "transient"

import asyncio
import time
from math import inf

import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer
from azure.core.credentials import AccessToken

from fanfold import limits
from fanfold.errors import Invalid
from fanfold.testing import Error

KEY = "key-that-must-stay-hidden"


def root(model):
    return model.url.removesuffix("/v1")


@pytest.fixture
def scopes(monkeypatch):
    """Stands in for Azure's sign-in, and lists the scopes asked for."""
    asked = []

    class Credential:
        def __init__(self, **_):
            pass

        async def get_token(self, scope):
            asked.append(scope)
            return AccessToken("fake-token", int(time.time()) + 3600)

        async def close(self):
            pass

    monkeypatch.setattr("azure.identity.aio.DefaultAzureCredential", Credential)
    return asked


@pytest.mark.parametrize(
    ("env", "path", "header", "scope"),
    [
        (
            {"OPENAI_BASE_URL": "{}/v1/", "OPENAI_API_KEY": KEY},
            "/v1/chat/completions",
            ("authorization", f"Bearer {KEY}"),
            None,
        ),
        ({"OPENAI_BASE_URL": "{}/v1"}, "/v1/chat/completions", ("authorization", None), None),
        (
            {
                "AZURE_OPENAI_ENDPOINT": "{}/",
                "AZURE_OPENAI_API_KEY": KEY,
                "OPENAI_API_KEY": "other",
            },
            "/openai/v1/chat/completions",
            ("api-key", KEY),
            None,
        ),
        (
            {"AZURE_OPENAI_ENDPOINT": "{}", "AZURE_OPENAI_API_VERSION": "2024-10-21"},
            "/openai/deployments/mini/chat/completions?api-version=2024-10-21",
            ("authorization", "Bearer fake-token"),
            "https://cognitiveservices.azure.com/.default",
        ),
        (
            {"FOUNDRY_PROJECT_ENDPOINT": "{}/api/projects/p"},
            "/api/projects/p/openai/v1/chat/completions",
            ("authorization", "Bearer fake-token"),
            "https://ai.azure.com/.default",
        ),
    ],
)
async def test_each_provider_gets_its_route_and_credential(rig, scopes, env, path, header, scope):
    app = rig(keys="model: mini", env=lambda m: {k: v.format(root(m)) for k, v in env.items()})
    await asyncio.gather(app.ask(), app.ask())
    request = app.model.requests[0]
    assert (request.path, request.headers.get(header[0])) == (path, header[1])
    assert scopes == ([scope] if scope else [])


async def test_reasoning_effort_and_the_output_limit_are_sent(rig):
    app = rig(
        keys="agent_configuration: {max_output_tokens: 50}",
        env=lambda model: model.env | {"AZURE_FUNCTIONS_AGENTS_REASONING_EFFORT": "low"},
    )
    await app.ask()
    body = app.model.requests[0].body
    assert (body["reasoning_effort"], body["max_completion_tokens"]) == ("low", 50)


@pytest.mark.parametrize(
    ("env", "named"),
    [
        ({}, "OPENAI_API_KEY.*AZURE_OPENAI_ENDPOINT"),
        ({"AZURE_FUNCTIONS_AGENTS_PROVIDER": "foundry"}, "FOUNDRY_PROJECT_ENDPOINT"),
        ({"AZURE_FUNCTIONS_AGENTS_PROVIDER": "opnai"}, "did you mean 'openai'"),
        ({"OPENAI_BASE_URL": "localhost:8080"}, "OPENAI_BASE_URL: must be a URL"),
    ],
)
async def test_a_missing_setting_is_named(rig, monkeypatch, env, named):
    app = rig(env=lambda _: env)
    monkeypatch.setenv("OPENAI_BASE_URL", app.model.url)  # Only the catalog's environment counts.
    app.runner.require([])
    with pytest.raises(Invalid, match=named):
        app.runner.require(["analyst"])


async def test_a_providers_words_reach_only_the_logs_and_the_key_not_even_those(rig):
    refusal = Error(401, f"Incorrect API key provided: {KEY}")
    app = rig(lambda _: refusal, env=lambda model: model.env | {"OPENAI_API_KEY": KEY})
    failure = await app.failure()
    assert (failure.code, failure.severity) == ("provider_misconfigured", "fatal")
    assert "Incorrect" not in str(failure)
    [entry] = app.logged("model_request")
    assert entry["status"] == 401
    assert "Incorrect API key provided: [redacted]" in entry["error"]


@pytest.mark.parametrize(
    "error",
    [
        Error(400, code="context_length_exceeded"),
        Error(400, code="string_above_max_length"),
        Error(400, "This model's maximum context length is 4096 tokens."),
        Error(400, "The prompt (length 9000) is longer than the maximum model length of 4096."),
        Error(400, code="exceed_context_size_error"),
        Error(500, "input is too large to process"),
        Error(413),
        Error(429, "Request too large for gpt-4o on tokens per min", code="rate_limit_exceeded"),
    ],
)
async def test_too_long_is_recognised_in_each_servers_words(rig, error):
    app = rig(lambda _: error)
    assert (await app.failure()).code == "subagent_input_too_long"
    assert app.model.count == 1


@pytest.mark.parametrize(
    "code", ["insufficient_quota", "credit_balance_exhausted", "project_spend_limit_exceeded"]
)
async def test_spent_quota_suspends_at_once(rig, code):
    app = rig(lambda _: Error(429, code=code))
    failure = await app.failure()
    assert (failure.code, failure.severity) == ("provider_quota_exhausted", "suspend")
    assert app.model.count == 1


async def test_slots_that_overflow_a_shared_window_together_take_turns(rig, monkeypatch):
    monkeypatch.setattr(limits, "OUTAGE_TRIES", 1)

    async def llama(request):
        await asyncio.sleep(0.02)
        overlapping = [r for r in app.model.requests if (r.finished or inf) > request.started]
        return Error(500, "Context size has been exceeded.") if len(overlapping) > 1 else "done"

    app = rig(llama)
    envelopes = await asyncio.gather(*(app.ask() for _ in range(4)))
    assert [envelope["text"] for envelope in envelopes] == ["done"] * 4


async def test_an_outage_is_retried_and_then_left_to_the_plan(rig, monkeypatch):
    monkeypatch.setattr(limits, "OUTAGE_TRIES", 2)
    app = rig(lambda _: Error(500))
    assert (await app.failure()).severity == "transient"
    assert app.model.count == 2


async def test_a_403_fails_only_its_own_node(rig):
    assert (await rig(lambda _: Error(403)).failure()).severity == "terminal"


@pytest.mark.parametrize(("answered", "severity"), [(False, "fatal"), (True, "transient")])
async def test_silence_is_a_wrong_url_unless_the_provider_has_answered_before(
    rig, monkeypatch, answered, severity
):
    monkeypatch.setattr(limits, "OUTAGE_TRIES", 2)

    async def handle(_):
        return web.Response(status=400)

    async with RawTestServer(handle) as server:
        app = rig(env=lambda _: {"OPENAI_BASE_URL": str(server.make_url("/v1"))})
        if answered:
            await app.failure()
    assert (await app.failure()).severity == severity


@pytest.fixture
async def answering(rig):
    """An app whose provider gives these raw responses in turn; None drops the connection."""
    responses = []

    async def handle(request):
        if (response := responses.pop(0)) is None:
            request.transport.abort()
        return web.Response() if response is None else response

    async with RawTestServer(handle) as server:

        def start(*given):
            responses.extend(given)
            return rig(env=lambda _: {"OPENAI_BASE_URL": str(server.make_url("/v1"))})

        yield start


def stream(*chunks):
    text = "".join(f": ping\r\n\r\ndata:{chunk}\r\n\r\n" for chunk in chunks)
    return web.Response(text=text, content_type="text/event-stream")


async def test_a_dropped_connection_is_retried_and_a_bare_reply_still_counts_tokens(answering):
    app = answering(None, web.json_response({"choices": [{"message": {"content": "done"}}]}))
    assert (await app.ask())["text"] == "done"
    assert app.usage.total_tokens > 0


async def test_a_reply_that_is_no_completion_fails(answering):
    app = answering(web.Response(text="<html>"), web.json_response({"choices": []}))
    assert "Check the provider's URL" in str(await app.failure())
    assert (await app.failure()).code == "subagent_output_empty"


async def test_a_stream_that_breaks_off_is_no_answer_and_is_not_said_twice(answering):
    app, events = answering(stream('{"choices": [{"delta": {"content": "half"}}]}')), []
    assert (await app.failure(app.converse(on_event=events.append))).severity == "transient"
    assert events == [{"type": "delta", "content": "half"}]


async def test_a_tool_call_is_put_together_from_its_chunks(answering):
    call = '{"choices": [{"delta": {"tool_calls": [{"index": 0, %s}]}}]}'
    app = answering(
        stream(
            call % '"id": "c", "function": {"name": "lookup", "arguments": "{"}',
            call % '"function": {"arguments": "}"}',
            '{"choices": [{"delta": null, "finish_reason": "tool_calls"}]}',
        )
    )
    await app.failure(app.converse(on_event=lambda _: None))
    assert app.logged("tool_not_granted")[0]["tool"] == "lookup"


@pytest.mark.parametrize(("window", "cut"), [(512, True), (4096, False)])
async def test_a_prompt_that_ollama_cut_in_silence_is_too_long(rig, window, cut):
    async def ollama(request):
        words = len((await request.json())["messages"][-1]["content"].split())
        reply = {"choices": [{"message": {"content": "Done."}}], "system_fingerprint": "fp_ollama"}
        return web.json_response(reply | {"usage": {"prompt_tokens": min(words, window)}})

    async with RawTestServer(ollama) as server:
        app = rig(env=lambda _: {"OPENAI_BASE_URL": str(server.make_url("/v1"))})
        asking = app.ask("word " * 1024)
        if cut:
            assert (await app.failure(asking)).code == "subagent_input_too_long"
        else:
            assert (await asking)["text"] == "Done."

"""The same promises through every API, with the real SDKs on loopback."""

import re

import pytest
from aiohttp import web

from fanfold.specialists.catalog import Model
from fanfold.specialists.models.providers import endpoint
from fanfold.specialists.prompt import Prompt
from fanfold.usage import Usage
from tests.specialists.wire import APIS, DOUBLE, Anthropic, Chat, Gemini, Responses

every_api = pytest.mark.parametrize("api", APIS)
streamed_or_not = pytest.mark.parametrize("stream", [False, True])
NUMBER = {"type": "object", "properties": {"n": {"type": "integer"}}, "required": ["n"]}
CLOSED = NUMBER | {"additionalProperties": False}


async def answer(app, stream):
    """The agent's answer. A stream's words must add up to it."""
    if not stream:
        return (await app.ask())["text"]
    events = []
    reply = await app.converse(on_event=events.append)
    assert "".join(each["content"] for each in events if each["type"] == "delta") == reply.text
    return reply.text


@every_api
@streamed_or_not
async def test_what_came_with_tool_calls_goes_back_and_thinking_is_counted(served, api, stream):
    app, provider = served(api, api.calls(stream), api.says("2 and 4.", stream), tools=DOUBLE)
    assert await answer(app, stream) == "2 and 4."
    api.check_sent_back(provider.bodies[1])
    details = {"cached_tokens": 120, "reasoning_tokens": 40, "unpriced_models": ["m"]}
    assert app.usage == Usage(200, 60, 260, bought_replies=2, **details)


@every_api
@streamed_or_not
async def test_a_reply_that_is_no_answer_fails_and_is_still_paid_for(served, api, stream):
    app, _ = served(
        api,
        api.calls(stream, api.cut),
        api.says("Some", stream, api.filtered),
        api.says("", stream),
        tools=DOUBLE,
    )
    filtered = "subagent_refused" if api is Anthropic else "subagent_content_filtered"
    for code in ("subagent_output_truncated", filtered, "subagent_output_empty"):
        assert (await app.failure(answer(app, stream))).code == code
    assert not app.logged("tool_call")
    assert app.usage.total_tokens == 390


@every_api
@streamed_or_not
async def test_half_of_a_surrogate_pair_does_not_cost_the_reply(served, api, stream):
    app, _ = served(api, api.says("Nice \ud83d and \0 thanks.", stream))
    assert await answer(app, stream) == "Nice \ufffd and \0 thanks."


@every_api
async def test_a_stream_that_breaks_off_is_no_answer_and_is_not_said_twice(served, api):
    events = api.says("Half of it.", True)
    cut = next(
        n for n, event in enumerate(events) if "Half" in str(event) and "added" not in str(event)
    )
    app, provider = served(api, events[: cut + 1])
    heard = []
    assert (await app.failure(app.converse(on_event=heard.append))).severity == "transient"
    assert (heard, len(provider.bodies)) == ([{"type": "delta", "content": "Half "}], 1)


@every_api
async def test_an_image_goes_in_one_message_with_its_task(served, api):
    app, provider = served(api, api.says("A cat.", False))
    await app.ask(Prompt("What is it?", images=("data:image/jpeg;base64,Y2F0cw==",)))
    [body] = provider.bodies
    [*_, message] = body.get("messages") or body.get("input") or body["contents"]
    assert re.search(r"What is it\?.*(image/jpeg.*Y2F0cw|Y2F0cw.*image/jpeg)", str(message))


@every_api
async def test_a_repair_is_counted_and_may_call_no_tool(served, api):
    replies = api.calls(False), api.says('{"n": "six"}', False), api.says('{"n": 6}', False)
    app, provider = served(api, *replies, tools=DOUBLE)
    assert (await app.ask(schema=CLOSED))["data"] == {"n": 6}
    repair = provider.bodies[2]
    assert "tools" not in repair or repair["tool_choice"] == {"type": "none"}
    assert str(repair).count("'required': ['n']") == 1
    assert app.usage.total_tokens == 390


@pytest.mark.parametrize(
    ("api", "sent"),
    [
        (Chat, {"max_tokens": 50, "seed": 7, "reasoning_effort": "low"}),
        (Responses, {"max_output_tokens": 50, "reasoning": {"effort": "low"}}),
        (Anthropic, {"max_tokens": 50, "output_config": {"effort": "low"}}),
    ],
)
async def test_the_agents_configuration_is_sent_in_each_apis_words(served, api, sent):
    app, provider = served(api, api.says("Done.", False), keys=CONFIGURATION)
    await app.ask()
    shared = {"model": "m", "temperature": 0, "top_p": 0.5, "service_tier": "flex"}
    assert provider.bodies[0].items() >= (shared | sent).items()
    noticed = [notice.path.endswith("seed") for notice in app.runner.catalog.notices]
    assert noticed == ([] if "seed" in sent else [True])


CONFIGURATION = """agent_configuration:
  {max_output_tokens: 50, temperature: 0, top_p: 0.5, seed: 7, reasoning_effort: low,
   options: {service_tier: flex}}"""


async def test_the_agents_configuration_is_sent_to_gemini(served):
    app, provider = served(Gemini, Gemini.says("Done.", False), keys=CONFIGURATION)
    await app.ask()
    settings = provider.bodies[0]["generationConfig"]
    assert list(settings.pop("thinkingConfig").values()) == ["LOW"]
    assert settings == {"maxOutputTokens": 50, "temperature": 0, "topP": 0.5, "seed": 7}
    assert provider.bodies[0]["service_tier"] == "flex"


@every_api
@pytest.mark.parametrize("named", [True, False])
async def test_a_server_gets_only_the_key_that_its_entry_names(served, monkeypatch, api, named):
    others = dict.fromkeys(
        (
            *("OPENAI_API_KEY", "OPENAI_ORG_ID", "OPENAI_ADMIN_KEY", "AZURE_OPENAI_API_KEY"),
            *("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN", "GEMINI_API_KEY", "GOOGLE_API_KEY"),
        ),
        "someone-elses-key",
    )
    others |= dict.fromkeys(
        ("OPENAI_CUSTOM_HEADERS", "ANTHROPIC_CUSTOM_HEADERS"), "X-Token: someone-elses-key"
    )
    for name, value in (others | {"GOOGLE_GENAI_USE_VERTEXAI": "true"}).items():
        monkeypatch.setenv(name, value)
    app, provider = served(
        api,
        api.says("Done.", False),
        entry={} if named else {"api_key_env": None},
        env=lambda _: others | {"OWN_KEY": "the-entrys-own-key"},
    )
    await app.ask()
    [request] = provider.requests
    assert request.path == api.path
    assert "someone" not in f"{request.headers} {request.url}"
    key = request.headers.get(api.key_header, "").removeprefix("Bearer ")
    assert key == ("the-entrys-own-key" if named else "")
    assert app.logged("model_request")[0]["request_id"] == "req_7"


@every_api
async def test_a_redirect_is_not_followed(served, api):
    app, provider = served(api, lambda _: web.Response(status=307, headers={"location": "/other"}))
    assert (await app.failure()).code == "provider_misconfigured"
    assert len(provider.requests) == 1


@pytest.mark.parametrize(
    "refusal",
    [
        (400, "Function tools are not supported in /v1/chat/completions. Use /v1/responses."),
        (404, "This is not a chat model and thus not supported in the v1/chat/completions"),
        (400, "The chatCompletion operation does not work with the specified model, m."),
        (404, "Not Found"),
    ],
)
async def test_a_server_that_refuses_chat_gets_responses_from_then_on(served, refusal):
    refused = refusal[0], {"error": {"message": refusal[1]}}
    app, provider = served(Chat, refused, Responses.says('{"n": 1}', False), entry={"api": None})
    for _ in range(2):
        assert (await app.ask(schema=NUMBER))["data"] == {"n": 1}
    assert [each.path for each in provider.requests] == [Chat.path, *[Responses.path] * 2]
    assert provider.bodies[1]["text"]["format"]["schema"] == NUMBER


@pytest.mark.parametrize(
    ("api", "provider_name", "refusal", "field"),
    [
        (Chat, "openai", "Unsupported: 'max_tokens'. Use 'max_completion_tokens'.", "max_tokens"),
        (Chat, "azure_openai", "max_completion_tokens: not permitted", "max_completion_tokens"),
        (Chat, "openai", "stream_options: Extra inputs are not permitted", "stream_options"),
        (Chat, "azure_openai", "Unknown parameter: 'store'.", "store"),
        (Chat, "azure_openai", "Unrecognized request argument supplied: store", "store"),
        (Chat, "foundry", '[{"type":"extra_forbidden","loc":["body","store"]}]', "store"),
        (Responses, "openai", "Encrypted content is not supported with this model.", "include"),
    ],
)
async def test_a_field_that_a_server_refuses_is_left_out_and_the_cap_stays(
    served, api, provider_name, refusal, field
):
    app, provider = served(
        api,
        (400, {"error": {"message": refusal}}),
        api.says("Done.", True),
        entry={"provider": provider_name},
        keys="agent_configuration: {max_output_tokens: 50}",
    )
    assert [await answer(app, True) for _ in range(2)] == ["Done."] * 2
    assert [field in body for body in provider.bodies] == [True, False, False]
    assert all(list(body.values()).count(50) == 1 for body in provider.bodies)


@pytest.mark.parametrize("api", [Chat, Responses])
async def test_a_whole_reply_to_a_request_for_a_stream_is_read(served, api):
    app, provider = served(api, api.calls(False), api.says("Done.", False), tools=DOUBLE)
    assert (await app.converse(on_event=lambda _: None)).text == "Done."
    api.check_sent_back(provider.bodies[1])


async def test_azure_is_asked_through_responses_on_its_v1_route(served):
    entry = {"provider": "azure_openai", "api": None}
    app, provider = served(Responses, Responses.says("Done.", False), entry=entry)
    await app.ask()
    [request] = provider.requests
    assert (request.path, request.headers["api-key"]) == (
        "/openai/v1/responses",
        "the-entrys-own-key",
    )


@streamed_or_not
@pytest.mark.parametrize(
    ("api", "provider_name", "options", "sent"),
    [
        (Chat, "azure_openai", "{}", False),
        (Chat, "foundry", "{}", False),
        (Chat, "azure_openai", "{store: true}", True),
        (Chat, "openai", "{}", "nothing"),
        (Responses, "openai", "{}", False),
        (Responses, "azure_openai", "{store: true}", True),
        (Gemini, "gemini", "{}", False),
        (Gemini, "gemini", "{store: true}", True),
    ],
)
async def test_a_provider_is_told_to_store_nothing_unless_the_agent_says_otherwise(
    served, stream, api, provider_name, options, sent
):
    app, provider = served(
        api,
        api.calls(stream),
        api.says("Done.", stream),
        entry={"provider": provider_name},
        keys=f"agent_configuration: {{options: {options}}}",
        tools=DOUBLE,
    )
    await answer(app, stream)
    assert [body.get("store", "nothing") for body in provider.bodies] == [sent] * 2


async def test_gemini_is_asked_again_without_store_if_it_refuses_that(served):
    refusal = {"error": {"message": 'Invalid JSON payload received. Unknown name "store".'}}
    app, provider = served(Gemini, (400, refusal), Gemini.says("Done.", False))
    assert await answer(app, False) == "Done."
    assert ["store" in body for body in provider.bodies] == [True, False]


@pytest.mark.parametrize(
    ("host", "known"),
    [
        ("api.openai.com", True),
        ("eu.api.openai.com", True),
        ("mine.openai.azure.com", True),
        ("mine.services.ai.azure.com", True),
        ("mine.eastus.cloudapp.azure.com", False),
        ("api.openai.com.example", False),
    ],
)
def test_a_service_that_may_store_chats_is_known_by_its_host(host, known):
    env = {"OPENAI_BASE_URL": f"https://{host}/v1", "OPENAI_API_KEY": "a-key-that-is-never-sent"}
    assert endpoint(Model("m", "m"), env).may_store == known


REASONED = {"type": "object", "properties": {"why": {"description": "Think aloud"}, "n": {}}}


@pytest.mark.parametrize(
    ("provider", "name", "tools", "copies"),
    [
        ("azure_openai", "gpt-6", "", 1),
        ("azure_openai", "gpt-6", DOUBLE, 1),
        ("azure_openai", "gpt-oss", "", 2),
        ("openai", "gpt-6", "", 2),
    ],
)
async def test_a_schema_is_spelt_out_in_order_unless_the_model_reads_the_format(
    served, provider, name, tools, copies
):
    entry = {"provider": provider, "model": name}
    app, server = served(Chat, Chat.says('{"n": 1}', False), entry=entry, tools=tools)
    await app.ask(schema=REASONED)
    sent = str(server.bodies[0])
    assert sent.count("Think aloud") == copies
    assert re.findall(r"""["'](why|n)["']:""", sent) == ["why", "n"] * copies


async def test_a_refused_format_is_replaced_by_words(served):
    refusal = 400, {"error": {"message": "response_format: no"}}
    entry = {"provider": "azure_openai", "model": "gpt-6"}
    app, server = served(Chat, refusal, Chat.says('{"n": 1}', False), entry=entry)
    await app.ask(schema=REASONED)
    assert ["Think aloud" in str(body["messages"]) for body in server.bodies] == [False, True]


async def test_anthropic_enforces_only_a_schema_that_is_closed_as_written(served):
    app, provider = served(Anthropic, Anthropic.says('{"n": 1}', False))
    for schema in (NUMBER, CLOSED):
        await app.ask(schema=schema)
    formats = [body.get("output_config") for body in provider.bodies]
    assert formats == [None, {"format": {"type": "json_schema", "schema": CLOSED}}]


async def test_anthropic_is_sent_no_empty_text_block(served):
    tools = 'def double(number: int) -> str:\n    return ""'
    app, provider = served(
        Anthropic, Anthropic.calls(False), Anthropic.says("No.", False), tools=tools
    )
    await app.ask()
    assert "'text': ''" not in str(provider.bodies[1])


THINKING_PART = {"type": "thinking", "thinking": [{"type": "text", "text": "Hmm."}]}


@streamed_or_not
@pytest.mark.parametrize(
    ("content", "text"),
    [
        ("<think>\nPerhaps 41.\n</think>\n\n42", "42"),
        ("[THINK]Perhaps 41.[/THINK]<thought>No.</thought>42", "42"),
        ([THINKING_PART, {"type": "text", "text": "42"}], "42"),
        (
            "<b>Qwen</b> writes <think>\nso\n</think>\n.",
            "<b>Qwen</b> writes <think>\nso\n</think>\n.",
        ),
    ],
)
async def test_thinking_is_not_the_answer(served, stream, content, text):
    pieces = [{"content": each if isinstance(each, str) else [each]} for each in content]
    app, _ = served(Chat, Chat.stream(pieces) if stream else Chat.reply({"content": content}))
    assert await answer(app, stream) == text


async def test_thinking_whose_opening_tag_was_in_the_prompt_is_not_the_answer(served):
    app, _ = served(Chat, Chat.reply({"content": "Perhaps 41.\n</think>\n\n42"}))
    assert await answer(app, False) == "42"


@pytest.mark.parametrize("content", ["<think>Hmm.</think>\n", "<think>Hmm", [THINKING_PART]])
async def test_a_reply_that_is_only_thinking_is_empty(served, content):
    app, _ = served(Chat, Chat.reply({"content": content}))
    assert (await app.failure()).code == "subagent_output_empty"


@pytest.mark.parametrize("content", ["<think>Hmm.</think>", [THINKING_PART]])
async def test_thinking_beside_calls_without_ids_goes_back_as_it_came(served, content):
    calls = [{"function": {"name": "double", "arguments": {"number": n}}} for n in (1, 2)]
    called = Chat.reply({"content": content, "tool_calls": calls})
    app, provider = served(Chat, called, Chat.says("Done.", False), tools=DOUBLE)
    await app.ask()
    sent, *results = provider.bodies[1]["messages"][2:]
    assert sent["content"] == content
    ids = [call["id"] for call in sent["tool_calls"]]
    assert {each["tool_call_id"]: each["content"] for each in results} == {ids[0]: "2", ids[1]: "4"}


async def test_streamed_calls_without_ids_are_told_apart_by_their_arguments(served):
    pieces = ['{"number"', ": 1}", '{"number": 2}']
    calls = [{"index": 0, "function": {"name": "double", "arguments": each}} for each in pieces]
    called = Chat.stream([{"tool_calls": [call]} for call in calls], "tool_calls")
    app, provider = served(Chat, called, Chat.says("Done.", True), tools=DOUBLE)
    await answer(app, True)
    assert [each["content"] for each in provider.bodies[1]["messages"][3:]] == ["2", "4"]


async def test_a_bare_reply_still_counts_tokens(served):
    app, _ = served(Chat, {"choices": [{"message": {"content": "done"}}]})
    assert (await app.ask())["text"] == "done"
    assert app.usage.input_tokens > 0 < app.usage.output_tokens


async def test_a_reply_that_is_not_a_models_fails(served):
    app, _ = served(Chat, lambda _: web.Response(text="<html>"), {"choices": []})
    assert "Check the provider's URL" in str(await app.failure())
    assert (await app.failure()).code == "subagent_output_empty"

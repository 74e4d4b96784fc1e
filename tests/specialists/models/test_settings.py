"""Requests and prices agree with each provider: schemas, settings, tiers and resends."""

import socket

import pytest

from tests.specialists.wire import Anthropic, Chat, Gemini, Responses


def closed(**properties):
    listed = {"properties": properties, "required": list(properties)}
    return {"type": "object", **listed, "additionalProperties": False}


def sent_format(api, body):
    if api is Anthropic:
        return body.get("output_config", {}).get("format", {}).get("schema")
    format = body["text"]["format"] if api is Responses else body["response_format"]["json_schema"]
    return format["schema"] if format["strict"] else None


@pytest.mark.parametrize("api", [Chat, Responses, Anthropic])
@pytest.mark.parametrize(
    ("written", "enforced"),
    [
        ({"enum": [1, 2]}, {"enum": [1, 2], "type": "integer"}),
        ({"enum": [1, None]}, {"enum": [1, None], "type": ["integer", "null"]}),
        ({"const": 1}, {"enum": [1], "type": "integer"}),
        ({"type": "integer", "default": 1}, {"type": "integer", "description": '{"default": 1}'}),
    ],
)
async def test_a_schema_is_put_in_the_form_that_is_enforced(served, api, written, enforced):
    app, provider = served(api, api.says('{"n": 1}', False))
    await app.ask(schema=closed(n=written))
    assert sent_format(api, provider.bodies[0]) == closed(n=enforced)


async def test_a_bound_that_claude_lacks_is_told_in_words_and_still_checked(served):
    says = [Anthropic.says(f'{{"n": {n}}}', False) for n in (9, 3)]
    app, provider = served(Anthropic, *says)
    assert (await app.ask(schema=closed(n={"type": "integer", "maximum": 5})))["data"] == {"n": 3}
    told = {"type": "integer", "description": '{"maximum": 5}'}
    assert sent_format(Anthropic, provider.bodies[0]) == closed(n=told)


async def test_openai_enforces_no_more_than_a_thousand_labels(served):
    app, provider = served(Responses, Responses.says('{"n": 1}', False))
    await app.ask(schema=closed(n={"enum": list(range(1001))}))
    assert sent_format(Responses, provider.bodies[0]) is None


async def test_a_reply_that_missed_its_format_condemns_only_itself(served, quick_retries):
    missed = Anthropic.says("{}", False) | {"stop_reason": "schema_enforcement_failed"}
    app, provider = served(Anthropic, missed, Anthropic.says('{"n": 1}', False))
    await app.ask(schema=closed(n={"type": "integer"}))
    assert [bool(sent_format(Anthropic, body)) for body in provider.bodies] == [True, True]


@pytest.mark.parametrize(
    ("said", "named"),
    [
        ("Unsupported parameter: 'temperature' is not supported with this model.", "temperature"),
        ("`top_p` is deprecated for this model.", "top_p"),
        ("Unsupported value: 'reasoning.effort' does not support 'minimal'.", "reasoning_effort"),
    ],
)
async def test_a_refused_setting_is_named_at_its_first_request(served, said, named):
    app, provider = served(Responses, (400, {"error": {"message": said}}))
    failure = await app.failure()
    assert (failure.severity, len(provider.bodies)) == ("fatal", 1)
    assert f"The model refuses {named};" in str(failure)


async def test_geminis_sdk_does_not_go_on_by_itself(served):
    reply = Gemini.says("Half", False)
    reply["candidates"][0] |= {"finishReason": "CONTINUATION", "continuationToken": "YWJj"}
    app, provider = served(Gemini, reply)
    assert ((await app.failure()).code, len(provider.bodies)) == ("subagent_output_truncated", 1)


async def test_an_hours_cache_write_costs_more_than_five_minutes(served):
    def reply(hour):
        usage = {"input_tokens": 0, "output_tokens": 0, "cache_creation_input_tokens": 10**5}
        usage["cache_creation"] = {
            "ephemeral_1h_input_tokens": hour,
            "ephemeral_5m_input_tokens": 0,
        }
        return Anthropic.says("Yes.", False) | {"usage": usage}

    entry = {"model": "claude-sonnet-5-6", "api_key_env": "ANTHROPIC_API_KEY"}
    env = lambda _: {"ANTHROPIC_API_KEY": "the-vendors-own-key"}  # noqa: E731
    app, _ = served(Anthropic, reply(0), reply(10**5), entry=entry, env=env)
    await app.ask()
    assert app.usage.cost == pytest.approx(0.25)
    await app.ask()
    assert app.usage.cost == pytest.approx(0.25 + 0.4)


async def test_a_silent_connection_is_kept_alive(served, monkeypatch):
    options, set_option = [], socket.socket.setsockopt

    def noting(self, *option):
        options.append(option)
        set_option(self, *option)

    app, _ = served(Chat, Chat.says("Yes.", False))
    monkeypatch.setattr(socket.socket, "setsockopt", noting)
    await app.ask()
    assert (socket.IPPROTO_TCP, socket.TCP_KEEPIDLE, 60) in options

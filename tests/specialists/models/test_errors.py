"""An error means the same in every provider's words, wherever it arrives."""

import json

import pytest

from tests.specialists.wire import APIS, Anthropic, Chat, Gemini, Responses

pytestmark = pytest.mark.usefixtures("quick_retries")

SPENT, WRONG = "provider_quota_exhausted", "provider_misconfigured"
TOO_LONG, FILTERED = "subagent_input_too_long", "subagent_content_filtered"
RETRIED = "retried"


async def outcome(app, provider, **how):
    """The failure's code, or RETRIED if the second reply became the answer."""
    try:
        assert (await app.converse(**how)).text == "Done."
    except Exception as failure:
        assert len(provider.bodies) == 1
        return failure.code
    assert len(provider.bodies) == 2
    return RETRIED


@pytest.mark.parametrize("inside_a_200", [False, True])
@pytest.mark.parametrize(
    ("status", "words", "meaning"),
    [
        (429, "insufficient_quota", SPENT),
        (429, "project_spend_limit_exceeded", SPENT),
        (400, "Your credit balance is too low to access the Anthropic API.", SPENT),
        (402, "Insufficient Balance", SPENT),
        (429, "Your account is suspended due to insufficient balance, please recharge", SPENT),
        (429, '"quotaId": "GenerateRequestsPerDayPerProjectPerModel-FreeTier"', SPENT),
        (401, "No.", WRONG),
        (400, "API key not valid. Please pass a valid API key.", WRONG),
        (404, "The model `m` does not exist or you do not have access to it.", WRONG),
        (400, "context_length_exceeded", TOO_LONG),
        (400, "This model's maximum context length is 4096 tokens.", TOO_LONG),
        (400, "prompt is too long: 214850 tokens > 200000 maximum", TOO_LONG),
        (400, "The input token count (9) exceeds the maximum number of tokens allowed", TOO_LONG),
        (400, "Range of input length should be [1, 6000]", TOO_LONG),
        (400, "exceed_context_size_error", TOO_LONG),
        (500, "input is too large to process", TOO_LONG),
        (413, "No.", TOO_LONG),
        (429, "Request too large for m on tokens per min", TOO_LONG),
        (400, "ResponsibleAIPolicyViolation", FILTERED),
        (429, "You exceeded your current quota, please check your plan and billing", RETRIED),
        (402, "This would exceed your credits given your current in-flight requests.", RETRIED),
        (400, "tool_use_failed", RETRIED),
        (502, "Upstream error", RETRIED),
        (529, "Overloaded", RETRIED),
        (400, "Something new.", "workflow_subagent_execution_failed"),
    ],
)
async def test_each_providers_wording(served, status, words, meaning, inside_a_200):
    error = {"error": {"code": status, "message": words}}
    reply = 200 if inside_a_200 else status, error
    assert await outcome(*served(Chat, reply, Chat.says("Done.", False))) == meaning


@pytest.mark.parametrize("api", APIS)
async def test_no_sdk_retries_or_hides_an_error(served, api):
    app, provider = served(api, (429, {"error": {"code": "insufficient_quota"}}))
    assert await outcome(app, provider) == SPENT
    assert app.logged("model_request")[0]["request_id"] == "req_7"


def error(message, **more):
    return {"error": {"message": message, **more}}


@pytest.mark.parametrize(
    ("api", "event", "meaning"),
    [
        (Chat, error("Insufficient credits", code=402), SPENT),
        (Chat, {"choices": [{"finish_reason": "error", **error("prompt is too long")}]}, TOO_LONG),
        (Responses, {"type": "error", "code": "insufficient_quota", "message": "No."}, SPENT),
        (Responses, {"type": "error", "code": "server_error", "message": "Oops."}, RETRIED),
        (
            Responses,
            {"type": "response.failed", "response": error("No.", code="context_length_exceeded")},
            TOO_LONG,
        ),
        (Anthropic, {"type": "error", **error("Overloaded", type="overloaded_error")}, RETRIED),
        (Gemini, json.dumps(error("API key expired.", code=400), indent=2), WRONG),
        (Gemini, {"promptFeedback": {"blockReason": "PROHIBITED_CONTENT"}}, FILTERED),
    ],
)
async def test_an_error_in_a_stream(served, api, event, meaning):
    app, provider = served(api, [event], api.says("Done.", True))
    assert await outcome(app, provider, on_event=lambda _: None) == meaning


@pytest.mark.parametrize(
    ("api", "finish", "meaning"),
    [
        (Chat, "error", RETRIED),
        (Chat, "insufficient_system_resource", RETRIED),
        (Chat, "sensitive", FILTERED),
        (Chat, "model_length", "subagent_output_truncated"),
        (Anthropic, "model_context_window_exceeded", "subagent_output_truncated"),
        (Gemini, "MALFORMED_FUNCTION_CALL", RETRIED),
        (Gemini, "RECITATION", FILTERED),
    ],
)
async def test_an_error_as_a_finish_reason(served, api, finish, meaning):
    app, provider = served(api, api.says("Half", False, finish), api.says("Done.", False))
    assert await outcome(app, provider) == meaning
    assert app.usage.total_tokens == 130 * len(provider.bodies)


async def test_a_prompt_that_an_error_quotes_is_not_read_as_the_providers_words(served):
    detail = {"msg": "Input should be a list", "input": "My credit balance is too low!"}
    app, provider = served(Chat, (422, {"detail": [detail]}))
    assert await outcome(app, provider) == "workflow_subagent_execution_failed"


async def test_geminis_delay_is_read_from_the_body(served):
    refusal = 429, [error("Quota exceeded.", details=[{"retryDelay": "86400s"}])]
    assert await outcome(*served(Gemini, refusal)) == "provider_throttled"

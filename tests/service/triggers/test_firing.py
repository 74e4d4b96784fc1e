import asyncio
import json

import pytest

from fanfold.errors import Failure
from fanfold.service.triggers.firing import fire, message_payload
from fanfold.service.triggers.http_answers import answer_http
from fanfold.testing import Call, Error
from tests.scripts import published
from tests.service.helpers import DELIVER, QUEUE, planner
from tests.support import call, plan, specialist

HTTP = "trigger: {type: http_trigger, args: {route: ask}}\n"
SCHEMAS = """\
input_schema: {type: object, required: [q]}
response_schema: {type: object, required: [a]}
"""


@pytest.mark.parametrize(
    ("body", "input"),
    [
        (b'\xef\xbb\xbf{"a": [1, "${x}"]}\r\n', {"a": [1, "${x}"]}),
        (b'{"a": ', '{"a": '),
        ("plain 文字".encode(), "plain 文字"),
        (b"\xff\x00", "/wA="),
    ],
)
async def test_a_messages_body_is_the_runs_input(open_app, model, body, input):
    app, model.script = await open_app(keys=QUEUE), planner(DELIVER)
    (run_id,) = await fire(app, "main", message_payload(body, id="m"), key="m")
    await app.wait(run_id)
    assert published(app)[0]["got"] == input


async def test_the_turn_is_told_to_start_and_deliver_and_has_no_way_to_poll(open_app, model):
    app, model.script = await open_app(keys=QUEUE), planner(DELIVER)
    body = json.dumps({"urls": [f"https://example.com/{n}" for n in range(10_000)]}).encode()
    await fire(app, "main", message_payload(body), key=None)

    request = model.requests[0]
    assert request.prompt.startswith("Triggered by: queue_trigger\n\nTrigger data:\n```json\n")
    assert len(request.prompt) < 500 and "10000 x string" in request.prompt
    assert "do not wait or poll" in request.instructions and "delivers" in request.instructions
    assert request.tools == ["start_workflow"]


async def test_an_event_delivered_again_starts_no_run_and_calls_no_model(open_app, model):
    app, model.script = await open_app(keys=QUEUE), planner(DELIVER)
    first = await fire(app, "main", {}, key="m")
    calls = model.count
    assert await fire(app, "main", {}, key="m") == first
    assert model.count == calls and len(await app.runs()) == 1


async def test_of_two_deliveries_at_once_the_first_stored_plan_wins(open_app, model):
    app = await open_app(keys=QUEUE)

    def script(request):
        differs = plan(call("deliver", "publish", {"by": request.number}))
        return "done" if request.tool_results else Call("start_workflow", differs)

    model.script = script
    one, other = await asyncio.gather(*(fire(app, "main", {}, key="m") for _ in range(2)))
    await app.wait(one[0])
    assert one == other and len(published(app)) == 1


async def test_a_trigger_has_succeeded_once_its_run_is_stored(open_app, model):
    app = await open_app(keys=QUEUE)
    model.script = lambda r: Error(500) if r.tool_results else Call("start_workflow", DELIVER)
    assert len(await fire(app, "main", {}, key="m")) == 1


async def test_a_coordinator_that_starts_no_run_has_failed_but_a_plain_agent_has_not(
    open_app, model
):
    app = await open_app(keys=QUEUE)
    with pytest.raises(Failure) as failure:
        await fire(app, "main", {}, key="m")
    assert failure.value.code == "trigger_started_no_run"
    assert await fire(app, "analyst", {"n": list(range(5_000))}, key="m") == []
    assert "4999" in model.requests[-1].prompt


@pytest.fixture
async def post(open_app):
    app = await open_app({"api.agent.md": specialist("api", HTTP + SCHEMAS)})

    async def post(body):
        status, content_type, answer = await answer_http(app, "api", body, "s")
        assert content_type == "application/json"
        return status, json.loads(answer)

    return post


@pytest.mark.parametrize("body", [b"{}", b"", b"{nope", b"\xff", b'{"q": 1, "q": 2}'])
async def test_a_body_that_misses_input_schema_is_a_400_and_calls_no_model(post, model, body):
    status, answer = await post(body)
    assert (status, answer.keys(), model.count) == (400, {"error", "details"}, 0)


async def test_a_reply_under_a_schema_is_returned_as_json_without_its_fence(post, model):
    model.script = lambda _: '```json\n{"a": 1}\n```'
    assert await post(b'{"q": "why"}') == (200, {"a": 1})
    assert 'HTTP request data:\n```json\n{"q":"why"}\n```' in model.requests[0].prompt


@pytest.mark.parametrize(
    ("reply", "field"),
    [("prose", "raw_response"), ({"b": 1}, "details"), (Error(400, "private"), "error_code")],
)
async def test_a_bad_reply_is_a_500_without_the_providers_text(post, model, reply, field):
    model.script = lambda _: reply
    status, answer = await post(b'{"q": 1}')
    assert (status, answer.keys()) == (500, {"error", field})
    assert "private" not in json.dumps(answer)


async def test_an_http_trigger_starts_a_run_in_the_callers_session(open_app, model):
    app, model.script = await open_app(keys=HTTP), planner(DELIVER)
    answer = await answer_http(app, "main", b"some text", "s")
    assert answer[:2] == (200, "text/plain; charset=utf-8")
    (run,) = await app.runs(session="s")
    await app.wait(run["workflow_id"])
    assert published(app)[0]["got"] == "some text"


async def test_an_http_caller_learns_whether_the_run_was_stored(open_app, model):
    app, model.script = await open_app(keys=HTTP), planner(plan(call("a", "absent")))
    assert (await answer_http(app, "main", b"", "s")).status == 500

    model.script = lambda r: Error(500) if r.tool_results else Call("start_workflow", DELIVER)
    answer = await answer_http(app, "main", b"", "s")
    assert answer.status == 202 and await app.find(json.loads(answer.body)["workflow_id"])

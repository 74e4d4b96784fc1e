"""The reply to an HTTP trigger, whose caller waits for it."""

from typing import Any, NamedTuple

from fanfold.codes import Code
from fanfold.data.files import parse_data
from fanfold.errors import Conflict, Failure, FanfoldError, Invalid, Problem
from fanfold.logs import log
from fanfold.policy.schemas import mismatches
from fanfold.service.app import App
from fanfold.service.triggers import firing
from fanfold.specialists import structured
from fanfold.specialists.catalog import Agent, SavedPlan
from fanfold.values import encode

_OVER_HTTP = """\
An HTTP request began this turn, and nobody can answer a question. Call start_workflow once, with \
a plan for the whole job, then reply at once with its workflow_id: do not wait or poll. Your reply \
cannot hold the run's result, so end the plan with a tool task that delivers it, if you have such \
a tool."""


class HttpAnswer(NamedTuple):
    status: int
    content_type: str
    body: bytes


async def answer_http(app: App, slug: str, body: bytes, session: str) -> HttpAnswer:
    """The reply to an HTTP trigger. The runs that it starts belong to `session`."""
    agent = app.catalog.agents[slug]
    try:
        payload = _request(agent, body)
    except Invalid as invalid:
        return _refusal(str(invalid))
    try:
        if saved := firing.saved_plan(app, slug):
            return await _start_for_http(app, slug, saved, payload, session)
        return await _turn_for_http(app, agent, firing.input_of(payload), session)
    except FanfoldError as error:
        code = error.code if isinstance(error, Failure) else Code.TRIGGER_FAILED
        log.error("trigger_failed", agent=slug, code=code, error=str(error))
        told = str(error) if isinstance(error, Failure) else "The cause is in the server's log."
        return _json(500, {"error": told, "error_code": code})


async def _start_for_http(
    app: App, slug: str, saved: SavedPlan, payload: dict[str, Any], session: str
) -> HttpAnswer:
    firing.require(app, slug)
    try:
        run_id = await app.start(saved.name, firing.input_of(payload), session=session)
    except Invalid as invalid:
        return _refusal(firing.cause_of(invalid, payload))
    except Conflict as conflict:
        return _json(409, {"error": str(conflict)})
    return _json(202, {"workflow_id": run_id})


async def _turn_for_http(app: App, agent: Agent, input: Any, session: str) -> HttpAnswer:
    prompt = f"{_contract(agent)}HTTP request data:\n{firing.shown_to(agent, input, input)}"
    tools = firing.tools_for(app, agent.slug, session, input, None)
    text = await firing.take_turn(app, agent, prompt, _OVER_HTTP, tools)
    if tools.refusals and not tools.started:
        raise firing.no_run(tools)
    answer = None if text is None else _reply(agent, text)
    if answer and (answer.status == 200 or not tools.started):
        return answer
    # The run is stored: an error would invite the caller to start it a second time.
    return _json(202, {"workflow_id": tools.started[0], "error": "The agent gave no valid reply."})


def _refusal(details: str) -> HttpAnswer:
    return _json(400, {"error": "Input validation failed", "details": details})


def _request(agent: Agent, body: bytes) -> dict[str, Any]:
    if agent.input_schema is not None:
        input = parse_data("body.json", body) if body.strip() else {}
        if problems := mismatches(input, agent.input_schema, "input_invalid", "body"):
            raise Invalid(*problems)
        return {"body_json": input}
    payload = firing.message_payload(body if body.strip() else b"{}")
    if payload["body_encoding"] != "utf-8":
        raise Invalid(Problem("input_invalid", "body", "is not UTF-8; send JSON or text"))
    return payload


def _contract(agent: Agent) -> str:
    if agent.response_example:
        example = agent.response_example
        return f"Your final reply must be only JSON in the form of this example:\n{example}\n\n"
    if agent.response_schema is not None:
        return f"{structured.instruction(agent.response_schema)}\n\n"
    return ""


def _reply(agent: Agent, text: str) -> HttpAnswer:
    if not _contract(agent):
        return HttpAnswer(200, "text/plain; charset=utf-8", text.encode())
    data, problems = structured.parse(text, {})
    if problems:
        return _json(500, {"error": "The agent's reply was not JSON.", "raw_response": text})
    if problems := mismatches(data, agent.response_schema or {}, Code.OUTPUT_INVALID, "reply"):
        error = "The agent's reply did not match response_schema."
        return _json(500, {"error": error, "details": "\n".join(map(str, problems))})
    return _json(200, data)


def _json(status: int, value: Any) -> HttpAnswer:
    return HttpAnswer(status, "application/json", encode(value))

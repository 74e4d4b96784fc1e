"""What an event starts: a saved plan's run, or an agent's turn. Every host calls these."""

import base64
import secrets
from typing import Any, NamedTuple

from fanfold.codes import Code
from fanfold.data.files import parse_data
from fanfold.errors import Conflict, Failure, FanfoldError, Invalid, Problem
from fanfold.logs import correlated, log
from fanfold.orchestration.records import Run
from fanfold.policy.guidance import guidance
from fanfold.policy.schemas import mismatches
from fanfold.service import preview
from fanfold.service.app import App
from fanfold.service.workflow_tools import WorkflowTools
from fanfold.specialists import structured
from fanfold.specialists.catalog import Agent, SavedPlan
from fanfold.usage import Usage
from fanfold.values import encode

REPEATED_BODY = 1_000
"""Characters up to which a coordinator is shown a message's text beside its parsed JSON."""

_UNATTENDED = """\
A trigger began this turn, and nobody can answer a question. Call start_workflow once, with a plan \
for the whole job, then end your turn: do not wait or poll. Nobody will read the run's result, so \
end the plan with a tool task that delivers it, if you have such a tool."""
_OVER_HTTP = """\
An HTTP request began this turn, and nobody can answer a question. Call start_workflow once, with \
a plan for the whole job, then reply at once with its workflow_id: do not wait or poll. Your reply \
cannot hold the run's result, so end the plan with a tool task that delivers it, if you have such \
a tool."""


class HttpAnswer(NamedTuple):
    status: int
    content_type: str
    body: bytes


def message_payload(body: bytes, **fields: Any) -> dict[str, Any]:
    """A queue's or a broker's message, as `fire` takes it."""
    try:
        payload = {"body": body.decode("utf-8-sig"), "body_encoding": "utf-8"}
    except UnicodeDecodeError:
        return {"body": base64.b64encode(body).decode(), "body_encoding": "base64", **fields}
    try:
        return {**payload, "body_json": parse_data("body.json", body), **fields}
    except Invalid as invalid:
        if payload["body"].lstrip().startswith("{"):  # It was meant as JSON, so say why it is not.
            payload["body_json_error"] = str(invalid)
        return {**payload, **fields}


def saved_plan(app: App, slug: str) -> SavedPlan | None:
    """The plan that the agent's trigger starts in place of a turn."""
    trigger = app.catalog.agents[slug].trigger
    return app.catalog.saved_plans[trigger.workflow] if trigger and trigger.workflow else None


def starts_runs(app: App, slug: str) -> bool:
    return bool(app.catalog.agents[slug].policy or saved_plan(app, slug))


def owner(app: App, slug: str) -> str:
    """The agent to which the trigger's runs belong."""
    saved = saved_plan(app, slug)
    return saved.owner if saved else slug


def require(app: App, slug: str) -> None:
    """Raise Invalid with what this machine lacks. A saved plan needs only its own specialists."""
    trigger, saved = app.catalog.agents[slug].trigger, saved_plan(app, slug)
    if trigger and trigger.lacks:
        raise Invalid(*trigger.lacks)
    app.runner.require(saved.plan.specialists if saved else [slug])


async def earlier_run(app: App, slug: str, key: str) -> Run | None:
    """The run that an earlier delivery of this event stored."""
    return await app.look_up(app.run_id(_run_key(app, slug, key), owner(app, slug)))


def _run_key(app: App, slug: str, key: str) -> str:
    # Two agents may get the same event, such as a timer's tick, and start plans of one owner.
    return key if owner(app, slug) == slug else f"{slug}/{key}"


async def fire(app: App, slug: str, payload: dict[str, Any], *, key: str | None) -> list[str]:
    """Act on an event, and return the ids of the runs that it stored.

    A `key` names the event: delivered again, it finds its run and calls no model. If this raises,
    no run was stored, and the event must not be acknowledged.
    """
    agent = app.catalog.agents[slug]
    if key and (run := await earlier_run(app, slug, key)):
        await app.drive(run)
        return [run.id]

    input = _input(payload)
    if saved := saved_plan(app, slug):
        require(app, slug)
        try:
            return [await app.start(saved.name, input, key=key and _run_key(app, slug, key))]
        except Invalid as invalid:
            raise Failure(Code.INPUT_REFUSED, _cause(invalid, payload)) from None
    if agent.policy and "body_json" in payload and len(payload.get("body", "")) > REPEATED_BODY:
        payload = {name: value for name, value in payload.items() if name != "body"}
    kind = agent.trigger.type if agent.trigger else "trigger"
    prompt = f"Triggered by: {kind}\n\nTrigger data:\n{_shown(agent, payload, input)}"
    if agent.policy and input is not payload:
        prompt += f"\nIt is the message's {'body_json' if 'body_json' in payload else 'body'}."
    tools = _tools(app, slug, None, input, key or secrets.token_hex())
    await _turn(app, agent, prompt, _UNATTENDED, tools)
    if agent.policy and not tools.started:
        raise _no_run(tools)
    return tools.started


async def answer_http(app: App, slug: str, body: bytes, session: str) -> HttpAnswer:
    """The reply to an HTTP trigger. The runs that it starts belong to `session`."""
    agent = app.catalog.agents[slug]
    try:
        payload = _request(agent, body)
    except Invalid as invalid:
        return _refusal(str(invalid))
    try:
        if saved := saved_plan(app, slug):
            return await _start_for_http(app, slug, saved, payload, session)
        return await _turn_for_http(app, agent, _input(payload), session)
    except FanfoldError as error:
        code = error.code if isinstance(error, Failure) else Code.TRIGGER_FAILED
        log.error("trigger_failed", agent=slug, code=code, error=str(error))
        told = str(error) if isinstance(error, Failure) else "The cause is in the server's log."
        return _json(500, {"error": told, "error_code": code})


async def _start_for_http(
    app: App, slug: str, saved: SavedPlan, payload: dict[str, Any], session: str
) -> HttpAnswer:
    require(app, slug)
    try:
        run_id = await app.start(saved.name, _input(payload), session=session)
    except Invalid as invalid:
        return _refusal(_cause(invalid, payload))
    except Conflict as conflict:
        return _json(409, {"error": str(conflict)})
    return _json(202, {"workflow_id": run_id})


async def _turn_for_http(app: App, agent: Agent, input: Any, session: str) -> HttpAnswer:
    prompt = f"{_contract(agent)}HTTP request data:\n{_shown(agent, input, input)}"
    tools = _tools(app, agent.slug, session, input, None)
    text = await _turn(app, agent, prompt, _OVER_HTTP, tools)
    if tools.refusals and not tools.started:
        raise _no_run(tools)
    answer = None if text is None else _reply(agent, text)
    if answer and (answer.status == 200 or not tools.started):
        return answer
    # The run is stored: an error would invite the caller to start it a second time.
    return _json(202, {"workflow_id": tools.started[0], "error": "The agent gave no valid reply."})


def _input(payload: dict[str, Any]) -> Any:
    """A message's body, or else the whole event, which may have a `body` of its own."""
    if "body_json" in payload:
        return payload["body_json"]
    return payload["body"] if "body_encoding" in payload else payload


def _cause(invalid: Invalid, payload: dict[str, Any]) -> str:
    """A body that was meant as JSON is refused as a text, which would puzzle its sender."""
    return str(payload.get("body_json_error", invalid))


def _refusal(details: str) -> HttpAnswer:
    return _json(400, {"error": "Input validation failed", "details": details})


def _tools(app: App, slug: str, session: str | None, input: Any, key: str | None) -> WorkflowTools:
    async def given() -> Any:
        return input

    return WorkflowTools(app, slug, session, given, key)


def _shown(agent: Agent, data: Any, input: Any) -> str:
    """An agent without workflows has no `${input}` to refer to, so it reads everything."""
    return preview.describe(data, input) if agent.policy else preview.fenced(data)


async def _turn(app: App, agent: Agent, prompt: str, rule: str, tools: WorkflowTools) -> str | None:
    """The agent's reply. None if it failed when its run was already stored."""
    usage = Usage()
    with correlated(agent=agent.slug):
        try:
            reply = await app.runner.converse(
                agent.slug,
                [("user", prompt)],
                usage=usage,
                requester=f"trigger/{agent.slug}",
                guidance=f"{guidance(agent.policy)}\n\n{rule}" if agent.policy else "",
                tools=tools.starting() if agent.policy else (),
            )
        except Failure as failure:
            if not tools.started:
                raise
            log.warning("trigger_reply_failed", workflow_id=tools.started[0], code=failure.code)
            return None
        finally:
            await app.charge(usage, tools.started)
        said = {"reply": reply.text} if agent.log_replies else {}
        log.info("trigger_fired", workflow_id=",".join(tools.started) or None, **said)
        return reply.text


def _no_run(tools: WorkflowTools) -> Failure:
    if tools.refusals:
        return Failure(Code.PLAN_REFUSED, tools.refusals[-1])
    return Failure(Code.NO_RUN_STARTED, "The agent ended its turn without starting a run.")


def _request(agent: Agent, body: bytes) -> dict[str, Any]:
    if agent.input_schema is not None:
        input = parse_data("body.json", body) if body.strip() else {}
        if problems := mismatches(input, agent.input_schema, "input_invalid", "body"):
            raise Invalid(*problems)
        return {"body_json": input}
    payload = message_payload(body if body.strip() else b"{}")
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

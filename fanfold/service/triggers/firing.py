"""What an event starts: a saved plan's run, or an agent's turn. Every host calls these."""

import base64
import secrets
from typing import Any

from fanfold.codes import Code
from fanfold.data.files import parse_data
from fanfold.errors import Failure, Invalid
from fanfold.logs import correlated, log
from fanfold.orchestration.records import Run
from fanfold.policy.guidance import guidance
from fanfold.service.app import BaseApp
from fanfold.service.chat import preview
from fanfold.service.chat.workflow_tools import WorkflowTools
from fanfold.specialists.catalog import Agent, SavedPlan
from fanfold.usage import Usage

REPEATED_BODY = 1_000
"""Characters up to which a coordinator is shown a message's text beside its parsed JSON."""

_UNATTENDED = """\
A trigger began this turn, and nobody can answer a question. Call start_workflow once, with a plan \
for the whole job, then end your turn: do not wait or poll. Nobody will read the run's result, so \
end the plan with a tool task that delivers it, if you have such a tool."""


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


def saved_plan(app: BaseApp, slug: str) -> SavedPlan | None:
    """The plan that the agent's trigger starts in place of a turn."""
    trigger = app.catalog.agents[slug].trigger
    return app.catalog.saved_plans[trigger.workflow] if trigger and trigger.workflow else None


def starts_runs(app: BaseApp, slug: str) -> bool:
    return bool(app.catalog.agents[slug].policy or saved_plan(app, slug))


def owner(app: BaseApp, slug: str) -> str:
    """The agent to which the trigger's runs belong."""
    saved = saved_plan(app, slug)
    return saved.owner if saved else slug


def require(app: BaseApp, slug: str) -> None:
    """Raise Invalid with what this machine lacks. A saved plan needs only its own specialists."""
    trigger, saved = app.catalog.agents[slug].trigger, saved_plan(app, slug)
    if trigger and trigger.lacks:
        raise Invalid(*trigger.lacks)
    app.runner.require(saved.plan.specialists if saved else [slug])


async def earlier_run(app: BaseApp, slug: str, key: str) -> Run | None:
    """The run that an earlier delivery of this event stored."""
    return await app.look_up(app.run_id(_run_key(app, slug, key), owner(app, slug)))


def _run_key(app: BaseApp, slug: str, key: str) -> str:
    # Two agents may get the same event, such as a timer's tick, and start plans of one owner.
    return key if owner(app, slug) == slug else f"{slug}/{key}"


async def fire(app: BaseApp, slug: str, payload: dict[str, Any], *, key: str | None) -> list[str]:
    """Act on an event, and return the ids of the runs that it stored.

    A `key` names the event: delivered again, it finds its run and calls no model. If this raises,
    no run was stored, and the event must not be acknowledged.
    """
    agent = app.catalog.agents[slug]
    if key and (run := await earlier_run(app, slug, key)):
        await app.drive(run)
        return [run.id]

    input = input_of(payload)
    if saved := saved_plan(app, slug):
        require(app, slug)
        try:
            return [await app.start(saved.name, input, key=key and _run_key(app, slug, key))]
        except Invalid as invalid:
            raise Failure(Code.INPUT_REFUSED, cause_of(invalid, payload)) from None
    if agent.policy and "body_json" in payload and len(payload.get("body", "")) > REPEATED_BODY:
        payload = {name: value for name, value in payload.items() if name != "body"}
    kind = agent.trigger.type if agent.trigger else "trigger"
    prompt = f"Triggered by: {kind}\n\nTrigger data:\n{shown_to(agent, payload, input)}"
    if agent.policy and input is not payload:
        prompt += f"\nIt is the message's {'body_json' if 'body_json' in payload else 'body'}."
    tools = tools_for(app, slug, None, input, key=key or secrets.token_hex())
    await take_turn(app, agent, prompt, _UNATTENDED, tools, Usage())
    if agent.policy and not tools.started:
        raise no_run(tools)
    return tools.started


def input_of(payload: dict[str, Any]) -> Any:
    """A message's body, or else the whole event, which may have a `body` of its own."""
    if "body_json" in payload:
        return payload["body_json"]
    return payload["body"] if "body_encoding" in payload else payload


def cause_of(invalid: Invalid, payload: dict[str, Any]) -> str:
    """A body that was meant as JSON is refused as a text, which would puzzle its sender."""
    return str(payload.get("body_json_error", invalid))


def tools_for(
    app: BaseApp,
    slug: str,
    session: str | None,
    input: Any,
    *,
    key: str | None = None,
    turn: str | None = None,
) -> WorkflowTools:
    async def read_input() -> Any:
        return input

    return WorkflowTools(app, slug, session, read_input, key, turn)


def shown_to(agent: Agent, data: Any, input: Any) -> str:
    """An agent without workflows has no `${input}` to refer to, so it reads everything."""
    return preview.describe(data, input) if agent.policy else preview.fenced(data)


async def take_turn(
    app: BaseApp, agent: Agent, prompt: str, rule: str, tools: WorkflowTools, usage: Usage
) -> str | None:
    """The agent's reply. None if it failed when its run was already stored."""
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


def no_run(tools: WorkflowTools) -> Failure:
    if tools.refusals:
        return Failure(Code.PLAN_REFUSED, tools.refusals[-1])
    return Failure(Code.NO_RUN_STARTED, "The agent ended its turn without starting a run.")

"""The reply to an HTTP trigger, whose caller waits for it."""

from dataclasses import dataclass
from typing import Any, NamedTuple

from fanfold.codes import Code
from fanfold.data.files import parse_data
from fanfold.errors import Conflict, Failure, FanfoldError, Invalid, Problem
from fanfold.logs import log
from fanfold.policy.schemas import mismatches
from fanfold.service import receipts
from fanfold.service.app import BaseApp
from fanfold.service.chat.workflow_tools import WorkflowTools
from fanfold.service.triggers import firing
from fanfold.specialists import structured
from fanfold.specialists.catalog import Agent, SavedPlan
from fanfold.usage import Usage
from fanfold.values import as_text, decode, encode

_OVER_HTTP = """\
An HTTP request began this turn, and nobody can answer a question. Call start_workflow once, with \
a plan for the whole job, then reply at once with its workflow_id: do not wait or poll. Your reply \
cannot hold the run's result, so end the plan with a tool task that delivers it, if you have such \
a tool."""


class HttpAnswer(NamedTuple):
    status: int
    content_type: str
    body: bytes


async def answer_http(
    app: BaseApp, slug: str, body: bytes, session: str, key: str | None = None
) -> HttpAnswer:
    """The reply to an HTTP trigger. The runs that it starts belong to `session`.

    A request that is sent again with its `key` gets the reply that it already has. Raises Conflict
    if the session has sent that key to this trigger with another body.
    """
    agent = app.catalog.agents[slug]
    if not key:
        return await _Request(app, agent, session).answer(body)
    async with receipts.holding(app, ("trigger", slug, session, key), body) as receipt:
        if receipt.kept:
            status, content_type, text = decode(receipt.kept)
            return HttpAnswer(status, content_type, text.encode())
        # If this process dies, the key must still refuse another body, and find the runs.
        await receipt.save("")
        request = _Request(app, agent, session, key=receipt.name)
        answer = await request.answer(body)
        if answer.status < 400 or request.has_called_tools:
            await receipt.save(as_text([answer.status, answer.content_type, answer.body.decode()]))
        else:
            await receipt.release()
        return answer


@dataclass
class _Request:
    app: BaseApp
    agent: Agent
    session: str
    key: str | None = None
    """It names the runs that the request starts."""
    has_called_tools: bool = False
    """If it has, even a failure is final, because a second turn would call them again."""

    async def answer(self, body: bytes) -> HttpAnswer:
        try:
            payload = _payload(self.agent, body)
        except Invalid as invalid:
            return _refusal(str(invalid))
        try:
            if saved := firing.saved_plan(self.app, self.agent.slug):
                return await self._start(saved, payload)
            return await self._turn(firing.input_of(payload))
        except FanfoldError as error:
            code = error.code if isinstance(error, Failure) else Code.TRIGGER_FAILED
            log.error("trigger_failed", agent=self.agent.slug, code=code, error=str(error))
            told = str(error) if isinstance(error, Failure) else "The cause is in the server's log."
            return _json(500, {"error": told, "error_code": code})

    async def _start(self, saved: SavedPlan, payload: dict[str, Any]) -> HttpAnswer:
        firing.require(self.app, self.agent.slug)
        input = firing.input_of(payload)
        try:
            run_id = await self.app.start(saved.name, input, key=self.key, session=self.session)
        except Invalid as invalid:
            return _refusal(firing.cause_of(invalid, payload))
        except Conflict as conflict:
            return _json(409, {"error": str(conflict)})
        return _json(202, {"workflow_id": run_id})

    async def _turn(self, input: Any) -> HttpAnswer:
        tools = firing.tools_for(self.app, self.agent.slug, self.session, input, turn=self.key)
        await tools.recall()
        text = None if tools.started else await self._converse(input, tools)
        if tools.refusals and not tools.started:
            raise firing.no_run(tools)
        answer = None if text is None else _reply(self.agent, text)
        if answer and (answer.status == 200 or not tools.started):
            return answer
        # The run is stored: an error would invite the caller to start it a second time.
        error = "The agent gave no valid reply."
        return _json(202, {"workflow_id": tools.started[0], "error": error})

    async def _converse(self, input: Any, tools: WorkflowTools) -> str | None:
        agent, usage, text = self.agent, Usage(), None
        prompt = f"{_contract(agent)}HTTP request data:\n{firing.shown_to(agent, input, input)}"
        try:
            text = await firing.take_turn(self.app, agent, prompt, _OVER_HTTP, tools, usage)
        finally:
            # Each of the model's replies calls a tool, except the one that ends the turn.
            self.has_called_tools = usage.bought_replies > (0 if text is None else 1)
        return text


def _refusal(details: str) -> HttpAnswer:
    return _json(400, {"error": "Input validation failed", "details": details})


def _payload(agent: Agent, body: bytes) -> dict[str, Any]:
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

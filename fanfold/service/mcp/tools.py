"""An app's MCP tools, whatever carries them. No call waits longer than `wait` seconds."""

import asyncio
import secrets
import time
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from fanfold import limits
from fanfold.codes import Code
from fanfold.errors import (
    Conflict,
    Failure,
    FanfoldError,
    Invalid,
    NotFound,
    Problem,
    StoreError,
    suggest,
)
from fanfold.logs import log
from fanfold.orchestration.records import Run
from fanfold.policy.approvals import refuses
from fanfold.policy.schemas import mismatches
from fanfold.service.app import BaseApp
from fanfold.service.chat.coordinator import Coordinator
from fanfold.service.mcp import definitions
from fanfold.service.mcp.definitions import CANCEL, RESPOND, STATUS, TRIAL, Tool
from fanfold.service.mcp.forms import answer_of
from fanfold.service.mcp.results import ToolResult, describe, error_result, is_too_large
from fanfold.service.mcp.rows import result_with_rows
from fanfold.service.status.run_status import standing
from fanfold.service.visibility import MCP_SESSION, Viewer
from fanfold.service.workflows import NamedWorkflow
from fanfold.specialists.catalog import Catalog
from fanfold.values import decode

BEAT = 1.0


async def _unheard(message: str) -> None:
    pass


@dataclass(frozen=True, slots=True)
class ToolRequest:
    """One call of a tool, with what its transport adds."""

    tool: str
    deadline: float
    progress: Callable[[str], Awaitable[None]] = _unheard
    allows: Callable[[str], bool] = lambda tool: True
    """Whether the caller may use a tool, and so the runs that it began."""

    @property
    def left(self) -> float:
        return max(0, self.deadline - time.monotonic())


class Tools:
    def __init__(self, app: BaseApp) -> None:
        self._app = app
        self.wait = _wait(app.env)
        self._listed: tuple[Catalog | None, dict[str, Tool]] = None, {}

    @property
    def _workflows(self) -> dict[str, NamedWorkflow]:
        named = self._app.workflows.items()
        return {name: each for name, each in named if each.metadata.mcp_tool_enabled}

    @property
    def definitions(self) -> dict[str, Tool]:
        """They are listed anew once an edit has been loaded."""
        if (catalog := self._app.catalog) is not self._listed[0]:
            listed = [
                *map(definitions.workflow_tool, self._workflows.values()),
                *((STATUS, RESPOND, CANCEL) if self._workflows else ()),
                *(definitions.agent_tool(a) for a in catalog.agents.values() if a.endpoints.mcp),
            ]
            self._listed = catalog, {tool.name: tool for tool in listed}
        return self._listed[1]

    def begin(self, tool: str, **transport: Any) -> ToolRequest:
        return ToolRequest(tool, time.monotonic() + self.wait, **transport)

    async def call(self, call: ToolRequest, arguments: dict[str, Any]) -> ToolResult:
        """Whatever goes wrong is a reply too."""
        return await _answering(self._call(call, arguments))

    async def relay(
        self, call: ToolRequest, run_id: str, forms: Mapping[str, Mapping[str, Any]]
    ) -> ToolResult:
        """Go on with a call, given the forms that a person filled in. That needs no opt-in."""
        return await _answering(self._relay(call, run_id, forms))

    async def _call(self, call: ToolRequest, arguments: dict[str, Any]) -> ToolResult:
        if not (tool := self.definitions.get(call.tool)):
            raise NotFound(f"no tool has this name; {suggest(call.tool, self.definitions)}")
        if problems := mismatches(arguments, tool.parameters, "input_invalid", "arguments"):
            raise Invalid(*problems)
        if workflow := self._workflows.get(tool.name):
            arguments, tries = dict(arguments), definitions.offers_trial(workflow)
            sample = int(arguments.pop(TRIAL)) if tries and TRIAL in arguments else None
            input = arguments if definitions.takes_object(workflow) else arguments["input"]
            session = MCP_SESSION + secrets.token_hex(8)
            run_id = await self._app.start(workflow.name, input, session=session, sample=sample)
            return await self._follow(call, run_id, call.left)
        if tool not in (STATUS, RESPOND, CANCEL):
            return await self._chat(call, arguments["prompt"], arguments.get("session_id"))

        run = await self._find(call, arguments["workflow_id"])
        if tool is CANCEL:
            await self._app.cancel(run.id, "canceled by an MCP client")
            return ToolResult({"workflow_id": run.id, "status": "canceled"})
        if tool is RESPOND:
            await self._respond(run, arguments["request_id"], arguments["response"])
            return await self._follow(call, run.id, call.left)
        return await self._follow(call, run.id, min(call.left, arguments.get("wait_seconds", 0)))

    async def _relay(
        self, call: ToolRequest, run_id: str, forms: Mapping[str, Mapping[str, Any]]
    ) -> ToolResult:
        await self._find(call, run_id)
        refused = {}
        for request_id, filled in forms.items():
            try:
                request = await self._app.question(run_id, request_id)
                schema, refusable = request.response_schema, bool(request.to_refuse)
                answer = answer_of(schema, filled, refusable=refusable)
                await self._app.respond(run_id, request_id, answer)
            except (Invalid, Conflict, NotFound) as error:
                refused = {"answer_refused": str(error)}
        reply = await self._follow(call, run_id, call.left, in_full=bool(refused))
        if refused or (reply.asks and not forms):
            return ToolResult(reply.value | refused, failed=reply.failed)
        return reply

    async def _find(self, call: ToolRequest, run_id: str) -> Run:
        """The id is all that a caller needs, so only runs that these tools began are in sight."""
        allowed = {name for name in self._workflows if call.allows(name)}
        return await self._app.find(run_id, Viewer(by_id=(MCP_SESSION,), workflows=allowed))

    def _may_respond(self, run: Run) -> bool:
        return self._workflows[run.workflow or ""].metadata.mcp_respond_enabled

    async def _respond(self, run: Run, request_id: str, response: Any) -> None:
        if not self._may_respond(run):
            message = f"{run.workflow} takes answers only from a person; ask the user to answer"
            raise Failure(Code.ANSWER_NOT_ALLOWED, message)
        # The Functions host, and many a model, send as text what has no one declared type.
        parsed = response
        with suppress(TypeError, ValueError, RecursionError):
            parsed = decode(response)
        # A no is tried first: as text it would fit a schema that takes a string, and be true.
        first, second = (parsed, response) if refuses(parsed) else (response, parsed)
        try:
            await self._app.respond(run.id, request_id, first)
        except Invalid:
            if second is first:
                raise
            await self._app.respond(run.id, request_id, second)

    async def _follow(
        self, call: ToolRequest, run_id: str, seconds: float, *, in_full: bool = False
    ) -> ToolResult:
        app, deadline = self._app, time.monotonic() + seconds
        while True:
            left = deadline - time.monotonic()
            run = await app.settle(run_id, min(left, BEAT), asked=True)
            # At a stop the call returns at once, so that its caller learns the run's id.
            if not run.active or left <= BEAT or app.turns.stopping.is_set():
                break
            if (progress := await app.progress(run_id))["waiting"]:
                break
            counts = progress["counts"]
            await call.progress(f"{run_id}: {counts['completed']} of {counts['total']} done")
        status = await app.final_status(run, limits.MCP_RESULT_BYTES)
        result = await result_with_rows(app, run, status)
        whole = standing(status) == "completed" and not is_too_large(status)
        if whole and call.tool in self._workflows and not in_full:
            return ToolResult(result)
        return describe(status, result, may_respond=self._may_respond(run), wait=self.wait)

    async def _chat(self, call: ToolRequest, prompt: str, session: str | None) -> ToolResult:
        """A turn outlives the call that began it, and the same call made again takes it up."""
        session = session or f"mcp-{secrets.token_hex(16)}"
        turns, key = self._app.turns, (call.tool, session, prompt)
        coordinator = Coordinator(self._app, over_http=False)
        turn = turns.begin(coordinator.chat(call.tool, session, prompt), key)
        while call.left and not turn.done():
            await asyncio.wait([turn], timeout=min(call.left, BEAT))
            await call.progress(f"{call.tool} is working")
        if not turn.done():
            step = "Call this tool again with the same prompt and this session_id for the reply."
            return ToolResult({"session_id": session, "status": "running", "next": step})
        return ToolResult(await turns.collect(turn, key))


async def _answering(work: Awaitable[ToolResult]) -> ToolResult:
    try:
        return await work
    except Exception as error:
        # A store's error names its path or its server, which are the operator's to know.
        if isinstance(error, FanfoldError) and not isinstance(error, StoreError):
            return error_result(error)
        log.error("mcp_call_failed", exc_info=error)
        told = "the call failed; the server's log has the cause"
        return error_result(Failure(Code.INTERNAL_ERROR, told))


def _wait(env: Mapping[str, str]) -> float:
    with suppress(ValueError):
        if 0 < (seconds := float(env.get("FANFOLD_MCP_WAIT") or limits.MCP_WAIT_SECONDS)) <= 3600:
            return seconds
    raise Invalid(Problem("value_invalid", "FANFOLD_MCP_WAIT", "expected seconds, up to 3600"))

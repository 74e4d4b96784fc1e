"""The six tools by which a coordinator's model starts and operates runs."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field, replace
from functools import cache, partial
from types import MethodType
from typing import Any, cast

from fanfold import limits
from fanfold.codes import Code
from fanfold.errors import Conflict, Failure, Invalid, NotFound, Problem
from fanfold.policy.guidance import plan_schema
from fanfold.policy.references import INPUT
from fanfold.policy.validation import earlier_references, written_roots
from fanfold.service.app import BaseApp
from fanfold.service.chat import run_report
from fanfold.service.run_search import RunFilter, RunSearch
from fanfold.service.visibility import Viewer
from fanfold.specialists.catalog import ChatTool, Handler
from fanfold.specialists.tools.builtin import builtin

REPAIRS = 3

ToolAnswer = dict[str, Any]


@dataclass
class WorkflowTools:
    """One turn's tools. They reach only the runs of this agent and this session."""

    app: BaseApp
    agent: str
    session: str | None
    input: Callable[[], Awaitable[Any]]
    """This reads the input, but only when a run starts, because an attachment may be large."""
    key: str | None = None
    """With a key, the turn can start only the one run that the key names."""
    turn: str | None = None
    """A chat turn's key. However often the turn is taken, its nth run is the same run."""
    notify: bool = False
    title: str | None = None
    file: str | None = None
    """The name of the file that the input came from."""
    over_http: bool = True
    """Whether the person is at the agent's chat routes, if it has them."""
    started: list[str] = field(default_factory=list)
    refusals: list[str] = field(default_factory=list)
    """The reason for each plan that was refused."""
    _may_start: bool = False
    _starting: asyncio.Lock = field(default_factory=asyncio.Lock)
    """A reply may hold several calls, and each needs the count of those before it."""

    @property
    def _viewer(self) -> Viewer:
        return Viewer(session=self.session, agent=self.agent)

    def starting(self) -> list[ChatTool]:
        about = "Start a durable run of a plan. Returns its workflow_id at once."
        # The policy judges the arguments, so that every problem is told at once.
        handler = Handler(self._start, lambda plan: ((plan,), {}))
        # Only a person can ask for a trial. A trigger's would leave most of its work undone.
        schema = plan_schema(self.app.policy(self.agent), with_trials=self.notify)
        self._may_start = True
        return [ChatTool("start_workflow", about, schema, handler)]

    def reading(self) -> list[ChatTool]:
        return [
            _tool("get_workflow_status", "A run's status, cost, plan and results.", self._status),
            _tool("list_workflows", "This session's latest runs.", self._list),
        ]

    def operating(self) -> list[ChatTool]:
        again = "Run again what failed or is unfinished in a stopped run. Finished work is kept."
        return [
            _tool("cancel_workflow", "Stop a run. It can be resumed.", self._cancel),
            _tool("terminate_workflow", "Stop a run for good.", self._terminate),
            _tool("resume_workflow", again, self._resume),
        ]

    async def _start(self, plan: dict[str, Any]) -> ToolAnswer:
        if self.key and self.started:
            return {"error": f"this trigger has started its one run, {self.started[0]}"}
        try:
            async with self._starting:
                self.started.append(run_id := await self._store(plan))
        except Invalid as invalid:
            return self._refuse(_refusal(invalid))
        except Conflict as conflict:
            return self._refuse({"error": str(conflict), "limit": limits.ACTIVE_RUNS})
        return {"workflow_id": run_id}

    def _refuse(self, answer: ToolAnswer) -> ToolAnswer:
        self.refusals.append(answer["error"])
        if len(self.refusals) > REPAIRS:
            # A tool that keeps failing ends the turn, which would otherwise go on paying.
            raise Failure(Code.PLAN_REFUSED, answer["error"])
        return answer

    async def _store(self, plan: dict[str, Any]) -> str:
        app, plan = self.app, dict(plan)
        sample = plan.pop("sample", None) if self.notify else None
        if not (sample is None or type(sample) is int):
            raise Invalid(Problem("value_invalid", "sample", "must be a number of items"))
        # A follow-up has nothing to do with whichever file was attached last.
        is_follow_up = earlier_references(plan) and INPUT not in written_roots(plan)
        input = None if is_follow_up else await self.input()
        try:
            return await app.start(
                plan,
                input,
                agent=self.agent,
                key=self._next_key(),
                session=self.session,
                notify=self.notify,
                title=self.title,
                file=None if is_follow_up else self.file,
                sample=sample,
            )
        except Conflict:
            # Another delivery of the same message stored its plan first, and that one stands.
            if first := await self._next_run():
                return first
            raise

    def _next_key(self) -> str | None:
        return f"turn:{self.turn}:{len(self.started)}" if self.turn else self.key

    async def _next_run(self) -> str | None:
        key = self._next_key()
        run = key and await self.app.look_up(self.app.run_id(key, self.agent, self.session))
        return run.id if run else None

    async def recall(self) -> None:
        """Count as started what this turn started before, in a process that then died."""
        while self.turn and (run_id := await self._next_run()):
            self.started.append(run_id)

    async def _status(self, workflow_id: str) -> ToolAnswer:
        return await self._on(workflow_id, lambda: self._report(workflow_id))

    async def _report(self, run_id: str) -> ToolAnswer:
        run, room = await self.app.find(run_id), run_report.room_for(self.app, self.agent)
        told = await run_report.report(self.app, run, room, may_start=self._may_start)
        return told | ({"download": self._download(run_id)} if "tasks" in told else {})

    def _download(self, run_id: str) -> str:
        """How the person gets a task's whole result, where they are."""
        catalog = self.app.catalog
        if self.over_http and catalog.agents[self.agent].endpoints.chat_api:
            route = f"{catalog.base_path}/agents/{self.agent}/runs/{run_id}/export/TASK?format=csv"
            return f"link to [TASK.csv]({route}); or xlsx, md"
        return f"fanfold export {run_id} FILE.csv --task TASK, in the app's folder; or xlsx, md"

    async def _list(self) -> ToolAnswer:
        runs = (await RunSearch(self.app).page(self._viewer, RunFilter()))["runs"]
        return {"workflows": [run_report.brief(run) for run in runs]}

    async def _cancel(self, workflow_id: str, reason: str = "canceled by agent") -> ToolAnswer:
        done = {"workflow_id": workflow_id, "cancel_requested": True}
        return await self._on(workflow_id, lambda: self.app.cancel(workflow_id, reason)) or done

    async def _terminate(self, workflow_id: str, reason: str = "terminated by agent") -> ToolAnswer:
        done = {"workflow_id": workflow_id, "terminated": True}
        return await self._on(workflow_id, lambda: self.app.terminate(workflow_id, reason)) or done

    async def _resume(self, workflow_id: str) -> ToolAnswer:
        done = {"workflow_id": workflow_id, "resumed": True}
        return await self._on(workflow_id, lambda: self.app.resume(workflow_id)) or done

    async def _on(self, run_id: str, act: Callable[[], Awaitable[ToolAnswer | None]]) -> ToolAnswer:
        """Act on a run of this session. A refusal is an answer for the model, not a failed tool."""
        try:
            await self.app.find(run_id, self._viewer)
            return await act() or {}
        except NotFound as error:
            return {"error": str(error), "status": 404}
        except Conflict as error:
            return {"error": str(error), "status": 409}
        except Invalid as invalid:
            return _refusal(invalid)


def _tool(name: str, about: str, method: Callable[..., Awaitable[ToolAnswer]]) -> ChatTool:
    tool = _declared(name, about, cast(MethodType, method).__func__)
    return replace(tool, handler=replace(tool.handler, function=method))


@cache  # Deriving a schema takes far longer than the rest of a turn.
def _declared(name: str, about: str, function: Callable[..., Any]) -> ChatTool:
    return builtin(name, about, partial(function, None))


def _refusal(invalid: Invalid) -> ToolAnswer:
    first = invalid.problems[0]
    return {"error": str(invalid), "error_code": first.code, "path": first.path}

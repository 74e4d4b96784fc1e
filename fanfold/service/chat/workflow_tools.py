"""The six tools by which a coordinator's model starts and operates runs."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field, replace
from functools import cache, partial
from types import MethodType
from typing import Any, cast

from fanfold import limits
from fanfold.codes import Code
from fanfold.errors import Conflict, Failure, Invalid, NotFound
from fanfold.policy.guidance import plan_schema
from fanfold.service.app import BaseApp
from fanfold.service.status.types import Summary, TaskStatus
from fanfold.service.visibility import Viewer
from fanfold.specialists.catalog import ChatTool, Handler
from fanfold.specialists.tools.builtin import builtin
from fanfold.values import as_text, encode

REPAIRS = 3
MISSING_LISTED = 20
_SHOWN = (
    *("workflow_id", "runtime_status", "created_time", "last_updated_time"),
    *("counts", "partial", "error", "not_approved", "output"),
)
"""The rest of a status would cost a model tokens and tell it nothing."""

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
    _starting: asyncio.Lock = field(default_factory=asyncio.Lock)
    """A reply may hold several calls, and each needs the count of those before it."""

    @property
    def _viewer(self) -> Viewer:
        return Viewer(session=self.session, agent=self.agent)

    def starting(self) -> list[ChatTool]:
        about = "Start a durable run of a plan. Returns its workflow_id at once."
        # The policy judges the arguments, so that every problem is told at once.
        handler = Handler(self._start, lambda plan: ((plan,), {}))
        schema = plan_schema(self.app.policy(self.agent))
        return [ChatTool("start_workflow", about, schema, handler)]

    def reading(self) -> list[ChatTool]:
        return [
            _tool("get_workflow_status", "A run's status and its final results.", self._status),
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
        app, input = self.app, await self.input()
        try:
            return await app.start(
                plan,
                input,
                agent=self.agent,
                key=self._next_key(),
                session=self.session,
                notify=self.notify,
                title=self.title,
                file=self.file,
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
        room = min(limits.SHOWN_BYTES, self.app.runner.input_budget(self.agent) // 4)
        status = await self.app.status(run_id, inline=room, final=True)
        results = status["output"]["results"]
        omitted = [task["id"] for task in status["tasks"] if task.get("omitted")]
        for task in omitted[:MISSING_LISTED]:
            text = as_text(await self.app.result(run_id, task, 0, MISSING_LISTED))
            results[task]["start"] = _clip(text, room // len(omitted))
        if len(whole := encode(results)) > 3 * room:  # Thousands of final tasks.
            status["output"]["results"] = {"omitted": True, "start": _clip(whole.decode(), room)}
        pending = [
            {"node_id": question["node_id"], "prompt": _clip(question["prompt"], 300)}
            for question in status["pending"][:MISSING_LISTED]
        ]
        report = _brief(status) | {
            "missing": status["missing"][:MISSING_LISTED],
            "pending": pending,
        }
        if isinstance(status["custom_status"], str):
            report["custom_status"] = status["custom_status"]
        if tasks := [task["id"] for task in status["tasks"] if _is_worth_a_file(task)]:
            report["download"] = {"tasks": tasks[-MISSING_LISTED:], "how": self._download(run_id)}
        return report

    def _download(self, run_id: str) -> str:
        """How the person gets a task's whole result, where they are."""
        catalog = self.app.catalog
        if self.over_http and catalog.agents[self.agent].endpoints.chat_api:
            route = f"{catalog.base_path}/agents/{self.agent}/runs/{run_id}/export/TASK?format=csv"
            return f"link to [TASK.csv]({route}); or xlsx, md"
        return f"fanfold export {run_id} FILE.csv --task TASK, in the app's folder; or xlsx, md"

    async def _list(self) -> ToolAnswer:
        runs = (await self.app.page(self._viewer))["runs"]
        return {"workflows": [_brief(run) for run in runs]}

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


def _brief(status: Summary) -> ToolAnswer:
    return {key: value for key, value in status.items() if key in _SHOWN}


def _is_worth_a_file(task: TaskStatus) -> bool:
    is_result = task["final"] or task["type"] == "query"
    return bool(task["items"]) or (is_result and task["state"] == "completed")


def _clip(text: str, most_bytes: int) -> str:
    return text.encode()[:most_bytes].decode(errors="ignore")

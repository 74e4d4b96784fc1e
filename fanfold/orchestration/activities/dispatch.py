"""Does a job: resolves a task or an item and performs it, or hands on a map's or reduce's step."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from typing import Any, Protocol, assert_never

from opentelemetry import trace

from fanfold import limits
from fanfold.codes import Code
from fanfold.concurrency import SharedLock
from fanfold.errors import Failure
from fanfold.logs import correlated
from fanfold.orchestration import validity
from fanfold.orchestration.activities import (
    asking,
    distinct,
    earlier,
    items,
    loops,
    maps,
    reduces,
    tables,
    waits,
)
from fanfold.orchestration.activities.attempt import Attempt, attempt, outcome_of, record
from fanfold.orchestration.activities.budget import Account
from fanfold.orchestration.activities.collections import read_omissions
from fanfold.orchestration.activities.context import RunContext
from fanfold.orchestration.activities.plans import read_plan, with_setting
from fanfold.orchestration.activities.reply_claims import RunReplies
from fanfold.orchestration.node_id import NodeId
from fanfold.orchestration.progress import read_graph
from fanfold.orchestration.records import Node, Run
from fanfold.orchestration.scheduler.commands import (
    Activity,
    Chunk,
    Close,
    Expand,
    Perform,
    Recall,
    Reduce,
    TreeJob,
)
from fanfold.orchestration.scheduler.outcomes import Failed, Outcome
from fanfold.orchestration.stores.protocols import Store
from fanfold.policy.plan import (
    AgentTask,
    ApprovalTask,
    CallTask,
    EarlierTask,
    FrameworkTask,
    Gate,
    Plan,
    QueryTask,
    RepeatEnd,
    RepeatTask,
    SplitTask,
    ToolTask,
    WaitTask,
)
from fanfold.specialists.authoring import Differ
from fanfold.specialists.runner import Runner
from fanfold.tracing import span

Advance = Callable[[Attempt], Awaitable[Node]]
"""It runs one agent-framework workflow until that ends or asks."""


class Folder(Protocol):
    """The app's code. It may be edited and loaded again while runs go on."""

    @property
    def runner(self) -> Runner: ...
    def advance(self, workflow: str) -> Advance | None: ...
    def take_up_edits(self) -> None: ...
    def differ(self, run: Run) -> Differ: ...


class Activities:
    def __init__(self, store: Store, folder: Folder) -> None:
        self._store = store
        self._folder = folder
        self._app_code = SharedLock()
        self._tool_slots = asyncio.Semaphore(limits.OPEN_TOOL_CALLS)
        self._query_slots = asyncio.Semaphore(limits.OPEN_QUERIES)

    def require(self, plan: Plan) -> None:
        """Raise Invalid with all that the plan's specialists lack in this process."""
        runner = self._folder.runner
        runner.require(plan.specialists & runner.catalog.agents.keys())

    async def context(
        self,
        run: Run,
        accounts: Sequence[Account],
        replies: RunReplies,
        defer_after: float | None = None,
    ) -> RunContext:
        self._folder.take_up_edits()
        plan = await read_plan(self._store, run, self._folder.runner.catalog)
        graph = await read_graph(self._store, run.id)
        return RunContext(
            self._store,
            lambda: with_setting(self._folder.runner, run.trial.setting if run.trial else None),
            run,
            plan,
            graph,
            omissions=await read_omissions(self._store, run),
            accounts=accounts,
            replies=replies,
            app_code=self._app_code,
            tool_slots=self._tool_slots,
            query_slots=self._query_slots,
            defer_after=defer_after,
            differ=self._folder.differ(run),
        )

    async def execute(self, context: RunContext, job: Activity) -> Outcome:
        """A node's failure is an outcome. Only a store that fails makes this raise."""
        fields = _log_fields(context, job)
        with correlated(context.log, **fields), span("node", fields) as current:
            outcome = await self._execute(context, job)
            if current and isinstance(outcome, Failed):
                current.set_status(trace.StatusCode.ERROR, outcome.fault.code)
            return outcome

    async def _execute(self, context: RunContext, job: Activity) -> Outcome:
        task = context.tasks[job.task]
        match job:
            case Perform():
                stored, node = await context.begin(NodeId(job.task, job.index), job.digest)
                return await attempt(context, stored, node.but(attempt=job.attempt), self._perform)
            case Expand():
                assert isinstance(task, CallTask)
                return await maps.expand(context, task, job)
            case Recall():
                return await maps.recall(context, job)
            case Chunk():
                assert isinstance(task, AgentTask)
                return await reduces.chunk_level(context, task, job)
            case Reduce():
                assert isinstance(task, AgentTask)
                return await reduces.reduce(context, task, job)
            case Close():
                return await _close(context, job)
            case _:
                assert_never(job)

    async def _perform(self, current: Attempt) -> Node:
        context, task = current.context, current.context.tasks[current.node.task]
        if (scope := await items.scope_of(current)) is None:
            return current.skipped()

        match task:
            case AgentTask():
                prompt = await items.prompt_of(current, task, scope)
                if task.distinct:
                    given = prompt.given + await context.terms(task, **scope)
                    if shared := await distinct.shared_answer(current, given):
                        return shared
                return await asking.ask(current, task, task.agent, prompt, scope=scope)
            case EarlierTask():
                copy = (await earlier.copies(context, task))[scope.get("index", 0)]
                return earlier.ended_as(current, copy, task)
            case Gate():
                return await loops.pass_gate(current, task)
            case RepeatEnd():
                return await loops.end(current, task)
            case RepeatTask():
                raise AssertionError("a loop is written out before it runs")
            case SplitTask():
                return await tables.split(current, task)
            case QueryTask():
                return await tables.query(current, task)
            case ToolTask():
                args = await context.fill(task.id, "args", task.args, **scope)
                return await current.call(task, args)
            case WaitTask():
                return waits.wait(current, task)
            case ApprovalTask():
                return await waits.approve(current, task)
            case FrameworkTask():
                if not (advance := self._folder.advance(task.workflow)):
                    message = f"no workflow named {task.workflow!r} is registered"
                    raise Failure(Code.NOT_GRANTED, message)
                return await advance(current)
            case _:
                assert_never(task)


async def _close(context: RunContext, job: Close) -> Outcome:
    stored, node = await context.begin(NodeId(job.task, job.group), job.digest)
    if opened := validity.made_from(stored, job.digest):
        if opened.ended and not job.fault:
            return outcome_of(opened)
        node = opened.but(epoch=node.epoch)
    if job.level:
        last = await reduces.part(context, job.task, job.level, job.start)
        node = node.but(result=last.result, size=last.size)
    if node.state != "skipped":
        node = node.but(state="failed" if job.fault else "completed", fault=job.fault)
    await record(context, node if job.fault else node.but(item=None))
    return outcome_of(node)


def _log_fields(context: RunContext, job: Activity) -> dict[str, Any]:
    task = context.tasks[job.task]
    node, agent = NodeId(job.task), task.agent if isinstance(task, AgentTask) else context.run.agent
    if isinstance(job, Perform):
        node = NodeId(job.task, job.index)
    elif isinstance(job, Reduce) and isinstance(task, AgentTask):
        node = NodeId(job.task, job.start, job.level)
        agent = reduces.reducer(task, job.level).agent
    elif isinstance(job, TreeJob):
        node = NodeId(job.task, job.group)
    number = job.attempt if isinstance(job, Perform | Reduce) else 1
    return {"workflow_id": context.run.id, "node_id": str(node), "agent": agent, "attempt": number}

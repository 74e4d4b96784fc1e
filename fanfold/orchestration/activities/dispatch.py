"""Does the scheduler's jobs. Each may be delivered twice, and then answers from the store."""

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any, assert_never

from opentelemetry import trace

from fanfold.codes import Code
from fanfold.errors import Failure
from fanfold.logs import correlated
from fanfold.orchestration.activities import maps, reduces, waits
from fanfold.orchestration.activities.attempt import Attempt, attempt, fresh, record
from fanfold.orchestration.activities.calls import Calls
from fanfold.orchestration.activities.context import Epoch, lost
from fanfold.orchestration.records import Node, node_id
from fanfold.orchestration.scheduler.commands import (
    Activity,
    Batch,
    Close,
    Expand,
    Outcome,
    Perform,
    Recall,
    Reduce,
)
from fanfold.policy.plan import AgentTask, ApprovalTask, CallTask, GraphTask, ToolTask, WaitTask
from fanfold.specialists.catalog import Catalog
from fanfold.specialists.runner import Runner
from fanfold.tracing import span
from fanfold.values import as_text

if TYPE_CHECKING:
    from fanfold.orchestration.framework.workflow import FrameworkWorkflow


class Activities:
    def __init__(
        self,
        catalog: Catalog,
        runner: Runner,
        framework: Callable[[str], "FrameworkWorkflow | None"],
    ) -> None:
        self._calls = Calls(catalog, runner)
        self._framework = framework

    async def execute(self, epoch: Epoch, job: Activity) -> Outcome:
        """A node's failure is an outcome. Only a store that fails makes this raise."""
        fields = _log_fields(epoch, job)
        with correlated(epoch.log, **fields), span("node", fields) as current:
            outcome = await self._execute(epoch, job)
            if current and outcome.fault:
                current.set_status(trace.StatusCode.ERROR, outcome.fault.code)
            return outcome

    async def _execute(self, epoch: Epoch, job: Activity) -> Outcome:
        task = epoch.tasks[job.task]
        match job:
            case Perform():
                stored = await epoch.store.node(epoch.run.id, job.task, job.index)
                node = fresh(epoch, stored, job.task, job.index, job.digest, attempt=job.attempt)
                return await attempt(epoch, stored, node, self._perform)
            case Expand():
                assert isinstance(task, CallTask)
                return await maps.expand(epoch, task, job)
            case Recall():
                return await maps.recall(epoch, job)
            case Batch():
                assert isinstance(task, AgentTask)
                return await reduces.batch(epoch, self._calls, task, job)
            case Reduce():
                assert isinstance(task, AgentTask)
                return await reduces.reduce(epoch, self._calls, task, job)
            case Close():
                return await _close(epoch, job)
            case _:
                assert_never(job)

    async def _perform(self, current: Attempt) -> Node:
        epoch, index = current.epoch, current.node.index
        task, given = epoch.tasks[current.node.task], {}
        if index is not None:
            if (item := await maps.item_of(current, index)) is maps.SKIPPED:
                return current.skipped()
            given = {"item": item, "index": index}
        if not await epoch.holds(task.id, getattr(task, "when", None), **given):
            return current.skipped()

        fill = partial(epoch.fill, task.id, **given)
        match task:
            case AgentTask():
                text = as_text(await fill("task", task.task))
                return await self._calls.ask(current, task, task.agent, text)
            case ToolTask():
                return await self._calls.call(current, task, await fill("args", task.args))
            case WaitTask():
                return waits.wait(current, task)
            case ApprovalTask():
                max_wait = self._calls.policy(epoch.run.agent).budget.max_wait
                return await waits.approve(current, task, max_wait)
            case GraphTask():
                if not (workflow := self._framework(task.workflow)):
                    message = f"no workflow named {task.workflow!r} is registered"
                    raise Failure(Code.NOT_GRANTED, message)
                from fanfold.orchestration.framework.activity import advance

                return await advance(current, workflow)
            case _:
                assert_never(task)


async def _close(epoch: Epoch, job: Close) -> Outcome:
    store, run = epoch.store, epoch.run
    opened = await store.node(run.id, job.task)
    node = fresh(epoch, opened, job.task, None, job.digest)
    if opened and opened.digest == job.digest:
        node = node.but(started=opened.started, width=opened.width)
    if job.level:
        if not (last := await store.node(run.id, reduces.level_of(job.task, job.level), 0)):
            raise lost(run.id, f"the result of {job.task}")
        node = node.but(result=last.result, size=last.size)
    state = "failed" if job.fault else "completed"
    return await record(epoch, node.but(state=state, fault=job.fault))


def _log_fields(epoch: Epoch, job: Activity) -> dict[str, Any]:
    task = epoch.tasks[job.task]
    node, agent = job.task, task.agent if isinstance(task, AgentTask) else epoch.run.agent
    if isinstance(job, Perform):
        node = node_id(job.task, job.index)
    elif isinstance(job, Reduce) and isinstance(task, AgentTask):
        node = node_id(reduces.level_of(job.task, job.level), job.start)
        agent = reduces.reducer(task, job.level).agent
    number = job.attempt if isinstance(job, Perform | Reduce) else 1
    return {"workflow_id": epoch.run.id, "node_id": node, "agent": agent, "attempt": number}

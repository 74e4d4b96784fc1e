"""Calling a specialist or a tool for a node, if the owner's policy still grants it."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from fanfold.codes import Code
from fanfold.errors import Failure
from fanfold.orchestration.activities.attempt import Attempt
from fanfold.orchestration.records import Node, task_of
from fanfold.policy.durations import seconds
from fanfold.policy.owner import OwnerPolicy
from fanfold.policy.plan import AgentTask, ToolTask
from fanfold.specialists.authoring import WorkflowTaskContext, task_context
from fanfold.specialists.catalog import Catalog
from fanfold.specialists.runner import Runner
from fanfold.values import as_text, decode, digest, encode


class Calls:
    def __init__(self, catalog: Catalog, runner: Runner) -> None:
        self.catalog = catalog
        self.runner = runner

    def policy(self, owner: str) -> OwnerPolicy:
        """Today's, not the one that accepted the plan: a grant that is withdrawn ends at once."""
        agent = self.catalog.agents.get(owner)
        if not (agent and agent.policy):
            raise _refusal(f"the owner {owner!r} no longer has workflows enabled")
        return agent.policy

    def authorize(self, owner: str, slug: str) -> None:
        if slug not in self.policy(owner).agents or slug not in self.catalog.agents:
            raise _refusal(f"{owner!r} is no longer granted the specialist {slug!r}")

    async def ask(self, attempt: Attempt, task: AgentTask, slug: str, text: str) -> Node:
        run = attempt.epoch.run
        self.authorize(run.agent, slug)
        attempt.start(task=text)
        with context(attempt):
            envelope = await self.runner.ask(
                slug,
                text,
                usage=attempt.node.usage,
                requester=run.id,
                schema=task.response_schema,
                timeout=_seconds(task.execution.timeout),
            )
        return attempt.completed(envelope)

    async def call(self, attempt: Attempt, task: ToolTask, args: Any) -> Node:
        owner = attempt.epoch.run.agent
        tool = self.catalog.workflow_tools.get(task.tool)
        if not tool or task.tool not in self.policy(owner).tools:
            raise _refusal(f"{owner!r} is no longer granted the tool {task.tool!r}")
        if not isinstance(args, dict):
            raise Failure(Code.ARGUMENTS_INVALID, f"{task.args} is not an object")
        attempt.start(tool=task.tool, args=as_text(args))
        timeout = _seconds(tool.grant.timeout or task.execution.timeout)
        with context(attempt):
            # A copy, because other nodes share these values and a tool may change its arguments.
            result = await self.runner.call(tool, decode(encode(args)), timeout=timeout)
        return attempt.completed(result)


def _seconds(duration: str | None) -> float | None:
    return seconds(duration) if duration else None


def _refusal(reason: str) -> Failure:
    return Failure(Code.NOT_GRANTED, f"{reason}; restore it and resume")


@contextmanager
def context(attempt: Attempt) -> Iterator[None]:
    run, node = attempt.epoch.run, attempt.node
    task = task_of(node.task)
    context = WorkflowTaskContext(
        workflow_id=run.id,
        task_id=task,
        node_instance_id=node.id,
        max_attempts=len(attempt.epoch.vertices[task].delays) + 1,
        idempotency_key=f"af-wf-task-v1:{digest(run.id, node.id, node.digest)}",
    )
    token = task_context.set(context)
    try:
        yield
    finally:
        task_context.reset(token)

"""Finds a specialist's schema, labels or votes that cannot work."""

from collections.abc import Iterator
from contextlib import suppress

from fanfold.errors import Problem
from fanfold.policy import schemas
from fanfold.policy.owner import OwnerPolicy
from fanfold.policy.plan import AgentTask, ApprovalTask, Schema, Task
from fanfold.policy.schema_parts import Parts, TooManyParts
from fanfold.policy.templates import Reference, parse, templates

_CODE = "workflow_schema_invalid"


def answer_problems(task: Task, policy: OwnerPolicy) -> Iterator[Problem]:
    if not isinstance(task, AgentTask | ApprovalTask):
        return
    if (schema := task.response_schema) is not None:
        schema = schemas.with_any_labels(schema) if isinstance(task, AgentTask) else schema
        if (
            reason := _reference(schema)
            or schemas.schema_problem(schema)
            or schemas.slow_part(schema)
        ):
            yield Problem(_CODE, "response_schema", reason)
            return
    if isinstance(task, AgentTask) and task.votes > 1:
        yield from _votes(task, schema, policy)


def _reference(schema: Schema) -> str | None:
    for steps, text in templates(schema):
        with suppress(ValueError):
            if any(isinstance(part, Reference) for part in parse(text)):
                return (
                    f"{schemas.place('schema', steps)} has a reference, and only a specialist's "
                    "whole `enum` may be one; put it in the task, or write $${ for a literal ${"
                )
    return None


def _votes(task: AgentTask, schema: Schema | None, policy: OwnerPolicy) -> Iterator[Problem]:
    if task.reduce:
        yield Problem("workflow_task_invalid", "votes", "cannot stand beside reduce; use review")
    elif grant := policy.agents.get(task.agent):
        with suppress(TooManyParts):
            if (schema := schema or grant.response_schema) and Parts(schema).labels():
                return
        message = "compares booleans and enums of two or more values; add one to the schema"
        yield Problem("workflow_task_invalid", "votes", message)

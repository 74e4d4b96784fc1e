"""What a node is to work on: its item, whether its condition holds, and its prompt."""

from dataclasses import replace
from functools import partial
from typing import Any

from fanfold.codes import Code
from fanfold.errors import Failure
from fanfold.orchestration.activities import gap_notes, loops, sampling, superseded
from fanfold.orchestration.activities.attempt import Attempt
from fanfold.orchestration.activities.collections import Sources, preview
from fanfold.orchestration.activities.context import RunContext
from fanfold.orchestration.node_id import NodeId
from fanfold.orchestration.records import SETTLED
from fanfold.orchestration.stores.protocols import lost
from fanfold.policy.plan import AgentTask, CallTask
from fanfold.specialists.prompt import Place, Prompt

_SKIPPED: Any = object()


async def scope_of(attempt: Attempt) -> dict[str, Any] | None:
    """The values of `${item}` and `${index}`, if the node has them. None if it is to be skipped."""
    context, index = attempt.context, attempt.node.index
    task, scope = context.tasks[attempt.node.task], {}
    if index is not None:
        if (item := await _item_of(attempt, index)) is _SKIPPED:
            return None
        scope = {"item": item, "index": await sampling.whole_index(context, task.id, index)}
    return scope if await context.holds(task, **scope) else None


async def prompt_of(attempt: Attempt, task: AgentTask, scope: dict[str, Any]) -> Prompt:
    context, run, index = attempt.context, attempt.context.run, attempt.node.index
    prompt = await context.task_prompt(task, **scope)
    prompt += await loops.note(context, task)
    if index is None:
        prompt += await gap_notes.note(context, task)
        return replace(prompt, has_siblings=task.id in context.single_calls_alike)
    width = await context.width(task.id)
    place = Place(f"{run.id} {run.epoch} {task.id}", context.slots_of(task.id), index == width - 1)
    has_siblings = width > context.vertices[task.id].pack
    # A pack has no way to say which item an image belongs to.
    return replace(prompt, has_siblings=has_siblings, place=None if task.files else place)


async def _item_of(attempt: Attempt, index: int) -> Any:
    """The item, or _SKIPPED. An item that failed or was skipped in the map before is so here."""
    context, node = attempt.context, attempt.node
    if not (source := context.vertices[node.task].source):
        item = await Sources(node, context.document).read(index)
        attempt.node = node.but(origin=await superseded.origin(context, node))
        attempt.name_item = lambda: preview(item)
        if context.vertices[node.task].failed_rows:
            await _check_row(context, node.task, index)
        return item
    before = await context.node(source, index)
    if not before or before.state not in SETTLED:
        raise lost(context.run.id, str(NodeId(source, index)))
    attempt.node = node.but(origin=before.origin)
    entry = await (await context.map_result(source)).entry(index, before, sources=True)
    attempt.name_item = lambda: preview(entry.source)
    if before.fault:
        raise Failure(Code.UPSTREAM_FAILED, f"{before.id} failed with {before.fault.code}")
    return _SKIPPED if before.state == "skipped" else entry


async def _check_row(context: RunContext, name: str, index: int) -> None:
    """Raise the failure that the input's row came with, if it did."""
    task = context.tasks[name]
    assert isinstance(task, CallTask)
    read = partial(context.collection, name, "for_each", task.for_each)
    if failed := (await context.shared(("rows", name), read)).failure(index):
        unreadable = failed.code == Code.FILE_UNREADABLE
        raise Failure(Code.FILE_UNREADABLE if unreadable else Code.UPSTREAM_FAILED, failed.message)

"""A map's activities: storing its items, and finding those that are done."""

from fanfold.errors import Failure
from fanfold.logs import log
from fanfold.orchestration import validity
from fanfold.orchestration.activities import reduce_items, sampling, superseded
from fanfold.orchestration.activities.attempt import record
from fanfold.orchestration.activities.collections import Array, Collection, Sources
from fanfold.orchestration.activities.context import RunContext
from fanfold.orchestration.activities.earlier import copies
from fanfold.orchestration.node_id import NodeId
from fanfold.orchestration.records import Fault, Node
from fanfold.orchestration.scheduler.commands import Expand, Recall
from fanfold.orchestration.scheduler.outcomes import Expanded, Failed, Recalled, Span, Waiting
from fanfold.orchestration.stores.protocols import scan
from fanfold.policy.plan import AgentTask, CallTask, EarlierTask, QueryTask


async def expand(context: RunContext, task: CallTask, job: Expand) -> Expanded | Waiting | Failed:
    run, is_batched = context.run, context.vertices[task.id].batched
    if not (isinstance(task, AgentTask) and (is_batched or run.batches)):
        return await _expand(context, task, job)
    # Batches need the model stack, which is slow to import.
    from fanfold.orchestration.activities.batches.buying import send_batches, wait_for_batches

    try:
        if waiting := await wait_for_batches(context, task):
            return waiting
        outcome, node = await _expand(context, task, job), await context.node(task.id)
        if is_batched and node and node.digest == job.digest and node.state == "running":
            return await send_batches(context, task, node) or outcome
        return outcome
    except Failure as failure:
        log.error("node_suspended", code=failure.code, message=str(failure))
        return Failed(Fault.of(failure, task.id))


async def _expand(context: RunContext, task: CallTask, job: Expand) -> Expanded | Failed:
    stored, node = await context.begin(NodeId(job.task), job.digest)
    earlier = validity.made_from(stored, job.digest)
    if earlier and earlier.width is not None:
        await _open_again(context, earlier, node)
        return Expanded(earlier.width, begun=True)
    vertex = context.vertices[job.task]
    if stored and not earlier:
        await superseded.archive_items(context, stored)
        if vertex.grouped:
            await superseded.archive_calls(context, job.task)
    try:
        if not await (context.is_reached(task) if vertex.source else context.wants_map(task)):
            await record(context, node.but(state="skipped", width=0))
            return Expanded(0)
        if vertex.source:
            # Its items are another map's results, and each is read as it arrives.
            await _check_labels(context, task, job.width)
            await record(context, node.but(width=job.width))
            return Expanded(job.width)
        items = await _items(context, task, job)
        await _check_labels(context, task, items.count)
    except Failure as failure:
        fault = Fault.of(failure, job.task)
        await record(context, node.but(state="failed", fault=fault))
        return Failed(fault)
    if items.count <= job.room:
        if stored:
            await superseded.match_items(context, task, job.digest, items)
        await Sources(node, context.document).write(items, context.put_document)
        await record(context, node.but(width=items.count))
    return Expanded(items.count)


async def _check_labels(context: RunContext, task: CallTask, items: int) -> None:
    if items and isinstance(task, AgentTask):
        await context.schema(task)


async def _open_again(context: RunContext, earlier: Node, node: Node) -> None:
    """A map that has nothing left to do stays as it ended, and so keeps its times."""
    run, nodes = context.run, context.store.nodes
    if earlier.state in ("completed", "skipped") and not await _retries_items(context, earlier):
        await nodes.put(run.id, earlier.but(epoch=node.epoch))
    elif earlier.ended:
        worked = earlier.worked + run.seconds(earlier.started, earlier.ended)
        await record(context, node.but(width=earlier.width, worked=worked))
    else:
        await record(context, earlier.but(epoch=node.epoch, state=node.state))


async def _retries_items(context: RunContext, task: Node) -> bool:
    run = context.run
    parts = (each for each in await context.store.nodes.tallies(run.id) if each.task == task.task)
    current = (each for each in parts if validity.is_part_of(task, each))
    return any(validity.state_of(run, each) == "pending" for each in current)


async def _items(context: RunContext, task: CallTask, job: Expand) -> Collection:
    if isinstance(task, AgentTask) and task.group_by:
        return await reduce_items.form_groups(context, task, job.digest, job.room)
    if isinstance(task, EarlierTask):
        rows = Array([each.source for each in await copies(context, task)])
        # A query is free, and is exact only if it has every row.
        is_free = all(isinstance(each, QueryTask) for each in context.dependants[task.id])
        return rows if is_free else await sampling.sampled(context, task, rows)
    items = await context.collection(job.task, "for_each", task.for_each)
    return await sampling.sampled(context, task, items)


async def recall(context: RunContext, job: Recall) -> Recalled:
    spans: list[Span] = []
    nodes, wanted = context.store.nodes, range(job.start, job.stop)
    async for node in scan(nodes, context.run.id, job.task, wanted, state="completed"):
        if validity.made_from(node, job.digest) and node.index is not None:
            start = spans.pop()[0] if spans and spans[-1][1] == node.index else node.index
            spans.append((start, node.index + 1))
    return Recalled(tuple(spans))

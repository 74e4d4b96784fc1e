"""A map's activities: storing its items, finding those that are done, and reading one."""

from typing import Any

from fanfold.codes import Code
from fanfold.errors import Failure
from fanfold.orchestration import validity
from fanfold.orchestration.activities.attempt import Attempt, record
from fanfold.orchestration.activities.collections import Sources, entry_of
from fanfold.orchestration.activities.context import RunContext
from fanfold.orchestration.records import SETTLED, Fault
from fanfold.orchestration.scheduler.commands import Expand, Recall
from fanfold.orchestration.scheduler.outcomes import Expanded, Failed, Recalled, Span
from fanfold.orchestration.stores.protocols import lost, scan
from fanfold.policy.plan import CallTask
from fanfold.values import encode

PREVIEW = 200
SKIPPED: Any = object()


async def expand(context: RunContext, task: CallTask, job: Expand) -> Expanded | Failed:
    stored, node = await context.begin(job.task, None, job.digest)
    earlier = validity.made_from(stored, job.digest)
    if earlier and earlier.width is not None:
        await record(context, node.but(width=earlier.width, started=earlier.started))
        return Expanded(earlier.width, begun=True)
    if context.vertices[job.task].source:
        # Its items are another map's results, and each is read as it arrives.
        await record(context, node.but(width=job.width))
        return Expanded(job.width)
    try:
        items = await context.collection(job.task, "for_each", task.for_each)
    except Failure as failure:
        fault = Fault.of(failure, job.task)
        await record(context, node.but(state="failed", fault=fault))
        return Failed(fault)
    if items.count <= job.room:
        await Sources(node).write(items, context.put_document)
        await record(context, node.but(width=items.count))
    return Expanded(items.count)


async def recall(context: RunContext, job: Recall) -> Recalled:
    spans: list[Span] = []
    nodes, wanted = context.store.nodes, range(job.start, job.stop)
    async for node in scan(nodes, context.run.id, job.task, wanted, state="completed"):
        if validity.made_from(node, job.digest) and node.index is not None:
            start = spans.pop()[0] if spans and spans[-1][1] == node.index else node.index
            spans.append((start, node.index + 1))
    return Recalled(tuple(spans))


async def item_of(attempt: Attempt, index: int) -> Any:
    """The item, or SKIPPED. An item that failed or was skipped in the map before is so here."""
    context, node = attempt.context, attempt.node
    if not (source := context.vertices[node.task].source):
        item = await Sources(node).read(index, context.document)
        attempt.name_item = lambda: _preview(item)
        return item
    before = await context.node(source, index)
    if not before or before.state not in SETTLED:
        raise lost(context.run.id, f"{source}[{index}]")
    attempt.name_item = lambda: before.item or before.result[:PREVIEW].decode(errors="ignore")
    if before.fault:
        raise Failure(Code.UPSTREAM_FAILED, f"{before.id} failed with {before.fault.code}")
    return SKIPPED if before.state == "skipped" else entry_of(before)


def _preview(item: Any) -> str:
    """Keys keep their order, because a table's first column is usually what names the row."""
    return (item if isinstance(item, str) else encode(item).decode())[:PREVIEW]

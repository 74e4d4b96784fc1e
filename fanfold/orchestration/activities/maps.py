"""A map's array: stored once in pages, so that an item is read without the rest."""

import asyncio
from typing import Any

from fanfold.codes import Code
from fanfold.errors import Failure
from fanfold.orchestration.activities.attempt import Attempt, fresh, record
from fanfold.orchestration.activities.collections import entry_of
from fanfold.orchestration.activities.context import Epoch, lost
from fanfold.orchestration.records import SETTLED, Fault
from fanfold.orchestration.scheduler.commands import Expand, Outcome, Recall
from fanfold.orchestration.stores.protocols import scan
from fanfold.policy.plan import CallTask
from fanfold.policy.templates import kind_of
from fanfold.values import encode

PAGE = 100
WRITES_AT_ONCE = 32
PREVIEW = 200
SKIPPED: Any = object()


async def array_of(epoch: Epoch, task: str, field: str, source: Any) -> list[Any]:
    array = await epoch.fill(task, field, source)
    if not isinstance(array, list):
        message = f"{field} needs an array, and {source} is {kind_of(array)}"
        raise Failure(Code.NOT_AN_ARRAY, message)
    return array


async def expand(epoch: Epoch, task: CallTask, job: Expand) -> Outcome:
    stored = await epoch.store.node(epoch.run.id, job.task)
    node = fresh(epoch, stored, job.task, None, job.digest)
    if stored and stored.digest == job.digest and stored.width is not None:
        await record(epoch, node.but(width=stored.width, started=stored.started))
        return Outcome("opened", width=stored.width, known=True)
    if epoch.vertices[job.task].source:
        # Its items are another map's results, read as each arrives.
        return await record(epoch, node.but(width=job.width))
    try:
        array = await array_of(epoch, job.task, "for_each", task.for_each)
    except Failure as failure:
        return await record(epoch, node.but(state="failed", fault=Fault.of(failure, job.task)))
    if len(array) > job.room:
        return Outcome("opened", width=len(array))

    starts = range(0, len(array), PAGE)
    for group in range(0, len(starts), WRITES_AT_ONCE):
        await asyncio.gather(
            *(
                epoch.store.put_document(
                    epoch.run.id, _page(job.task, job.digest, at), encode(array[at : at + PAGE])
                )
                for at in starts[group : group + WRITES_AT_ONCE]
            )
        )
    return await record(epoch, node.but(width=len(array)))


def _page(task: str, digest: str, index: int) -> str:
    return f"items/{task}/{digest}/{index // PAGE}"


def _preview(item: Any) -> str:
    """In its own order, not sorted: a table's first column is usually what names the row."""
    return (item if isinstance(item, str) else encode(item).decode())[:PREVIEW]


async def item_of(attempt: Attempt, index: int) -> Any:
    """The item, or SKIPPED. An item that failed or was skipped in its source is so here."""
    epoch, node = attempt.epoch, attempt.node
    if not (source := epoch.vertices[node.task].source):
        item = (await epoch.document(_page(node.task, node.digest, index)))[index % PAGE]
        attempt.item = lambda: _preview(item)
        return item
    before = await epoch.store.node(epoch.run.id, source, index)
    if not before or before.state not in SETTLED:
        raise lost(epoch.run.id, f"{source}[{index}]")
    attempt.item = lambda: before.item or before.result[:PREVIEW].decode(errors="ignore")
    if before.fault:
        raise Failure(Code.UPSTREAM_FAILED, f"{before.id} failed with {before.fault.code}")
    return SKIPPED if before.state == "skipped" else entry_of(before)


async def recall(epoch: Epoch, job: Recall) -> Outcome:
    spans: list[tuple[int, int]] = []
    completed = scan(epoch.store, epoch.run.id, job.task, job.start, job.stop, state="completed")
    async for node in completed:
        if node.digest == job.digest and node.index is not None:
            start = spans.pop()[0] if spans and spans[-1][1] == node.index else node.index
            spans.append((start, node.index + 1))
    return Outcome("opened", spans=tuple(spans))

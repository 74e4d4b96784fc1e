"""A trial's choice of items, and what it notes so that the whole run can be projected."""

import asyncio
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import pairwise
from statistics import fmean
from typing import Any

from msgspec import Struct, convert

from fanfold.data.queries.messages import Outline
from fanfold.data.queries.query import outline
from fanfold.errors import Failure
from fanfold.orchestration.activities.collections import Array, Collection
from fanfold.orchestration.activities.context import RunContext
from fanfold.orchestration.activities.earlier import copies
from fanfold.orchestration.records import chain_head
from fanfold.orchestration.stores.protocols import Store, read_document
from fanfold.policy.plan import AgentTask, CallTask, EarlierTask, QueryTask
from fanfold.policy.references import mapped
from fanfold.policy.templates import ABSENT, Template
from fanfold.values import as_text, digest, encode, key_of


class Sample(Struct):
    length: int
    """The length of the whole array."""
    population: int
    """How many items the whole run would make a call for."""
    indexes: list[int]
    groups: dict[str, int]
    """How many the population has, for each reduce whose `group_by` reads only its items."""
    distinct: int = 0
    """How many different tasks the population has, if the map asks each only once."""


class Chunking(Struct):
    """The first level of one tree, in bytes."""

    fixed: int
    """The bytes that each call is sent beside its items."""
    items: int
    room: int


async def sampled(context: RunContext, task: CallTask, items: Collection) -> Collection:
    """All the items, unless the run is a trial. A map's result is a sample already."""
    if not (context.run.trial and isinstance(items, Array)):
        return items
    values, sizes, tasks = await items.page(0, items.count), dict[int, int](), set[str]()
    for index, item in enumerate(values):
        text = None if items.failure(index) else await _input(context, task, item, index)
        if text is not None:
            sizes[index] = len(text)
            tasks |= {digest(text)} if getattr(task, "distinct", False) else set()
    groups = dict(_count_groups(context, task, [values[index] for index in sizes]))
    chosen = _choose(sizes, context.run.trial.items)
    sample = Sample(len(values), len(sizes), chosen, groups, len(tasks))
    await context.put_document(f"samples/{task.id}", encode(sample))
    return Array([values[index] for index in sample.indexes])


async def _input(context: RunContext, task: CallTask, item: Any, index: int) -> str | None:
    """The item's prompt or arguments, or None if its condition would skip it."""
    if task.for_each is None:
        return as_text(item)
    if isinstance(task, EarlierTask) and (await copies(context, task))[index].state == "skipped":
        return None
    try:
        if not await context.holds(task, **(scope := {"item": item, "index": index})):
            return None
        return await context.input_of(task, **scope) + await context.terms(task, **scope)
    except Failure:
        return ""  # It will fail without a call, and is the kind of item that a trial should show.


def _count_groups(
    context: RunContext, head: CallTask, population: list[Any]
) -> Iterator[tuple[str, int]]:
    for task in context.tasks.values():
        if not (isinstance(task, AgentTask) and task.group_by):
            continue
        keys, source = Template(task.group_by).references, mapped(task.reduce, context.tasks)
        if (chain_head(context.vertices, source) if source else task.id) != head.id:
            continue
        if all(key.root == "item" and (not source or key.path[:1] == ("source",)) for key in keys):
            items = ({"source": item} if source else item for item in population)
            found = ([None if (v := k.find(item)) is ABSENT else v for k in keys] for item in items)
            yield task.id, len(set(map(key_of, found)))


def _choose(sizes: dict[int, int], count: int) -> list[int]:
    """One item of typical size from each of `count` bands of size, so the mean is the whole's."""
    # The hash spreads equal sizes over the array, without falling in step with any pattern in it.
    order = sorted(sizes, key=lambda index: (sizes[index], digest(str(index))))
    edges = sorted({len(order) * band // count for band in range(count + 1)})

    def typical(band: Sequence[int]) -> int:
        mean = fmean(sizes[index] for index in band)
        return min(band, key=lambda index: abs(sizes[index] - mean))

    return sorted(typical(order[start:stop]) for start, stop in pairwise(edges))


async def whole_index(context: RunContext, task: str, index: int) -> int:
    """`${index}` is what it would be in the whole run, so that the whole run reuses the reply."""
    if not context.run.trial:
        return index
    task = chain_head(context.vertices, task)
    read = partial(read_sample, context.store, context.run.id, task)
    sample: Sample | None = await context.shared(("sample", task), read)
    return sample.indexes[index] if sample and not context.vertices[task].has_trees else index


async def read_sample(store: Store, run_id: str, task: str) -> Sample | None:
    found = await read_document(store.documents, run_id, f"samples/{task}", default={})
    return convert(found, Sample) if found else None


async def note_chunking(
    context: RunContext, task: str, group: int | None, chunking: Chunking
) -> None:
    await context.put_document(f"samples/{task}/{group or 0}", encode(chunking))


async def read_chunking(store: Store, run_id: str, task: str, group: int) -> Chunking | None:
    found = await read_document(store.documents, run_id, f"samples/{task}/{group}", default={})
    return convert(found, Chunking) if found else None


async def note_outline(context: RunContext, task: QueryTask) -> None:
    found = await asyncio.to_thread(outline, task.sql)
    await context.put_document(f"outlines/{task.id}", encode(found))


async def read_outline(store: Store, run_id: str, task: str) -> Outline:
    return convert(await read_document(store.documents, run_id, f"outlines/{task}", {}), Outline)

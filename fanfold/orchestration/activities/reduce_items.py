"""A reduce's items as the lines of `${items}`, and their groups."""

import asyncio
from collections.abc import AsyncIterator
from functools import partial
from itertools import accumulate
from typing import Any, NamedTuple

from fanfold.codes import Code
from fanfold.envelopes import ENVELOPED, answer_of
from fanfold.errors import Failure
from fanfold.inputs import FailedRow
from fanfold.orchestration.activities import sampling
from fanfold.orchestration.activities.collections import WRITES_AT_ONCE, Array, Collection, Entries
from fanfold.orchestration.activities.context import RunContext
from fanfold.orchestration.activities.resolver import Resolver
from fanfold.orchestration.stores.protocols import read_document
from fanfold.policy.groups import OF_A_FAILED_ENTRY, group_of, reads_only
from fanfold.policy.plan import AgentTask
from fanfold.policy.plan_shapes import PlanShapes
from fanfold.policy.references import mapped
from fanfold.policy.rounds import type_of_values
from fanfold.policy.templates import ABSENT, OF_AN_ITEM, Entry, Template, whole
from fanfold.shapes import UNKNOWN
from fanfold.values import as_text, encode, key_of

HELD_BYTES = 16 * 1024 * 1024
"""Lines are sorted into groups in memory up to this size, and then stored."""


def line_of(value: Any) -> str:
    """JSON, so that no item can pass for two, or for the end of the list."""
    return encode(value).decode() if isinstance(value, str) else as_text(value)


async def items(context: RunContext, task: AgentTask) -> AsyncIterator[tuple[Any, str | None]]:
    collection = await context.collection(task.id, "reduce", task.reduce)
    async for each in lines(context, task, await sampling.sampled(context, task, collection)):
        yield each


async def lines(
    resolver: Resolver, task: AgentTask, collection: Collection
) -> AsyncIterator[tuple[Any, str | None]]:
    """Each item's group and line, in order. A failed item whose group is known has no line.

    A field that only some items have is null in the others. One that none has is a Failure, unless
    a schema lists it.
    """
    each, group_by = Template(task.each), Template(task.group_by)
    references = each.references | group_by.references
    own = [reference for reference in references if reference.root in OF_AN_ITEM]
    values = {other: await resolver.follow(other, {}) for other in references if other not in own}
    source = resolver.tasks.get(mapped(task.reduce, resolver.tasks) or "")
    stream = collection.values(sources=any(each.needs_sources for each in own))
    if isinstance(collection, Entries) and reads_only(task.group_by, OF_A_FAILED_ENTRY):
        stream = collection.entries(range(collection.count), sources=True)

    loop = whole(task.reduce)
    rounds = resolver.tasks.get(loop.root) if loop and not loop.path else None
    kind = type_of_values(rounds, resolver.tasks)
    shapes = PlanShapes(resolver.tasks, resolver.policy)
    unseen = {reference for reference in own if shapes.at(reference, task) == UNKNOWN}
    last, index = ABSENT, -1
    async for item in stream:
        if isinstance(item, FailedRow):
            index += 1
            if reads_only(task.group_by, item.source):
                yield group_of(group_by, item.source), None
            continue
        if source and item["status"] != "completed":
            if item["status"] == "failed":
                yield group_of(group_by, item), None
            continue
        last, index = item, item["index"] if source else index + 1
        for reference in own:
            value = reference.find(item if reference.root == "item" else index)
            values[reference] = None if value is ABSENT else value
            if value is not ABSENT:
                unseen.discard(reference)
        written = each.fill(values) if task.each else answer_of(kind, item)
        if source and not task.each:
            written = answer_of(source.type, item["result"])
        elif source and source.type in ENVELOPED and _has_data(written):
            # The text says the same as the data, and would double the item's price.
            lean = {key: value for key, value in written["result"].items() if key != "text"}
            written = written | {"result": lean}
        yield group_by.fill(values), line_of(written)
    if last is not ABSENT and unseen:
        raise Failure(Code.REFERENCE_UNRESOLVED, min(unseen, key=own.index).explain(last))


def _has_data(value: Any) -> bool:
    return isinstance(value, Entry) and "data" in value["result"]


class Group(NamedTuple):
    value: Any
    first: int
    """How many items the groups before it have. Each level numbers its calls from there."""
    pages: list[str]
    """The documents that hold its lines. It has none if all its items have failed."""


def _folder(task: str, digest: str) -> str:
    return f"groups/{task}/{digest}"


async def form_groups(context: RunContext, task: AgentTask, digest: str, room: int) -> Array:
    """Store each group's lines, unless there are over `room` groups. Returns their sources."""
    folder, numbers, groups = _folder(task.id, digest), dict[bytes, int](), list[Any]()
    sizes, pages, held = list[int](), list[int](), dict[int, list[str]]()

    async def put_page(number: int) -> None:
        pages[number] += 1
        await context.put_document(f"{folder}/{number}/{pages[number]}", encode(held.pop(number)))

    async def flush() -> None:
        waiting = list(held) if len(groups) <= room else []
        for start in range(0, len(waiting), WRITES_AT_ONCE):
            await asyncio.gather(*map(put_page, waiting[start : start + WRITES_AT_ONCE]))
        held.clear()

    used = 0
    async for group, line in items(context, task):
        if (number := numbers.setdefault(key_of(group), len(groups))) == len(groups):
            groups.append({"group": group})
            sizes.append(0)
            pages.append(0)
        if line is None:
            continue
        held.setdefault(number, []).append(line)
        sizes[number] += 1
        if (used := used + len(line)) > HELD_BYTES:
            await flush()
            used = 0
    await flush()
    places = list(zip(accumulate(sizes, initial=0), pages, strict=False))
    await context.put_document(f"{folder}/places", encode(places))
    return Array(groups)


async def read_group(context: RunContext, task: str, number: int) -> Group:
    result = await context.map_result(task)
    folder = _folder(task, result.digest)
    read = partial(read_document, context.store.documents, context.run.id, f"{folder}/places")
    first, pages = (await context.shared(folder, read))[number]
    names = [f"{folder}/{number}/{page}" for page in range(1, pages + 1)]
    return Group((await result.sources.read(number))["group"], first, names)

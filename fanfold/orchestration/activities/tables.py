"""The tasks that make a table with no model: a split and a query."""

import asyncio
from collections.abc import AsyncIterator, Sequence
from typing import Any

from fanfold import limits
from fanfold.codes import Code
from fanfold.data import splitting
from fanfold.data.queries.query import ROWS_AT_ONCE, Query, describe, rows_of
from fanfold.errors import Failure
from fanfold.orchestration.activities import sampling
from fanfold.orchestration.activities.attempt import Attempt
from fanfold.orchestration.activities.empty_results import put_columns
from fanfold.orchestration.activities.resolver import Resolver
from fanfold.orchestration.records import Node
from fanfold.policy.plan import EarlierTask, QueryTask, SplitTask
from fanfold.policy.plan_shapes import PlanShapes
from fanfold.policy.references import mapped
from fanfold.policy.templates import whole
from fanfold.shapes import NOTHING, Shape, object_of
from fanfold.values import encode
from fanfold.waits import holding


async def split(current: Attempt, task: SplitTask) -> Node:
    current.start()
    async with holding(current.context.query_slots, "engine"):
        return _completed(current, await pieces(current.context, task))


async def pieces(resolver: Resolver, task: SplitTask) -> bytes:
    sources = [row async for rows in _rows(resolver, task.id, "from", task.from_) for row in rows]
    return await asyncio.to_thread(_pieces, sources, task, resolver.omissions.single_pages)


def _pieces(sources: list[Any], task: SplitTask, single_pages: Sequence[str]) -> bytes:
    rows, room = [], limits.TABLE_BYTES
    for row in map(encode, splitting.split(sources, task.field, task.tokens, single_pages)):
        rows.append(row)
        if (room := room - len(row)) < 0:
            size = f"{limits.TABLE_BYTES // limits.MB} MB"
            raise Failure(Code.RESULT_TOO_LARGE, f"the pieces, each with its row, are over {size}")
    return b"[%b]" % b",".join(rows)


async def query(current: Attempt, task: QueryTask) -> Node:
    context = current.context
    context.require_queries()
    current.start(task=task.sql)
    async with holding(context.query_slots, "engine"):
        result, empty_columns = await select(context, task)
        if context.run.trial:
            await sampling.note_outline(context, task)
    if empty_columns:
        await put_columns(context.store, context.run.id, task.id, empty_columns)
    return _completed(current, result)


async def select(resolver: Resolver, task: QueryTask) -> tuple[bytes, list[str]]:
    """The query's rows, and its columns if there are no rows to show them."""
    shapes = PlanShapes(resolver.tasks, resolver.policy, await resolver.value("input"), describe)
    tables = await asyncio.to_thread(shapes.tables, task)
    for table, value in task.from_.items():
        tables[table] |= await _empty_row(resolver, value)
    with Query(task.sql, tables) as running:
        for table, value in task.from_.items():
            is_map = mapped(value, resolver.tasks)
            async for rows in _rows(resolver, task.id, f"from.{table}", value):
                # A map's table lacks its failed items, and a row keeps its item's number.
                numbers = [row["index"] + 1 for row in rows] if is_map else ()
                await asyncio.to_thread(running.add, table, rows, numbers)
        return await asyncio.to_thread(running.run), running.empty_columns or []


async def _empty_row(resolver: Resolver, value: Any) -> Shape:
    """If the value is the result of a query that has no rows, the columns that it has."""
    reference = whole(value)
    source = resolver.tasks.get(reference.root) if reference and not reference.path else None
    if not isinstance(source, QueryTask | EarlierTask) or await resolver.value(source.id):
        return NOTHING
    columns = await resolver.empty_columns(source.id)
    return object_of(dict.fromkeys(columns, NOTHING)) if columns else NOTHING


async def _rows(resolver: Resolver, task: str, field: str, value: Any) -> AsyncIterator[list[Any]]:
    """A map's result is passed on in parts, so that it is never held whole."""
    if not (source := mapped(value, resolver.tasks)):
        if await resolver.ending_behind(value) not in ("skipped", "failed"):
            yield rows_of(await resolver.fill(task, field, value))
        return
    rows = []
    async for entry in (await resolver.map_result(source)).values(sources=True):
        del entry["status"]
        rows.append(entry | {"source": entry.source})
        if len(rows) == ROWS_AT_ONCE:
            yield rows
            rows = []
    yield rows


def _completed(current: Attempt, table: bytes) -> Node:
    return current.node.but(state="completed", result=table, size=len(table))

"""Calls whose digest a resume has changed, kept in case they are given the same again.

Each is copied to a document before its successor is stored over it.
"""

import asyncio
from functools import partial

from msgspec.json import Decoder

from fanfold.errors import Failure
from fanfold.orchestration import validity
from fanfold.orchestration.activities.collections import WRITES_AT_ONCE, Collection
from fanfold.orchestration.activities.context import RunContext
from fanfold.orchestration.node_id import NodeId
from fanfold.orchestration.records import Node
from fanfold.orchestration.stores.protocols import EVERY, scan, scan_logs
from fanfold.policy.plan import CallTask
from fanfold.values import as_text, encode

_node = Decoder(Node).decode
_decode_hashes = Decoder(dict[int, str]).decode


def _document(node: Node) -> str:
    if node.id.level:
        # A chunk moves when a group before it grows.
        return f"superseded/{node.task}/{node.input_hash}"
    return f"superseded/{validity.original_id(node)}"


async def find(context: RunContext, node: Node) -> Node | None:
    """The call that `node` takes the place of."""
    if not context.run.resumed:
        return None
    body = await context.store.documents.get(context.run.id, _document(node))
    return _node(body) if body else None


async def has_changed(context: RunContext, node: Node) -> bool:
    """Whether a resume has superseded the call, or the map that it is an item of."""
    if not context.run.resumed:
        return False
    if node.index is None or node.task not in context.tasks:
        return await find(context, node) is not None
    return bool(await context.document(f"givens/{node.task}", default={}))


async def archive(context: RunContext, node: Node) -> str:
    """Store a node aside if it got as far as its call, and return the hash of its input."""
    input_hash = node.input_hash or await _hash_in_version_1(context, node)
    if input_hash:
        node = node.but(input_hash=input_hash)
        await context.put_document(_document(node), encode(node))
    return input_hash


async def archive_items(context: RunContext, expansion: Node) -> None:
    """Archive all of a map's items at once, since any of them may be about to move."""
    hashes, group = await _read_hashes(context, expansion.task), []

    async def archive_item(item: Node) -> None:
        if input_hash := await archive(context, item):
            hashes[validity.origin_of(item) or 0] = input_hash

    span = range(expansion.width or 0)
    async for item in scan(context.store.nodes, context.run.id, expansion.task, span, results=True):
        if validity.is_part_of(expansion, item):
            group.append(archive_item(item))
        if len(group) == WRITES_AT_ONCE:
            await asyncio.gather(*group)
            group.clear()
    await asyncio.gather(*group)
    await context.put_document(f"givens/{expansion.task}", encode(hashes))


async def archive_calls(context: RunContext, task: str) -> None:
    """Archive the calls of all of a reduce's groups, for the same reason."""
    for level in {tally.task for tally in await context.store.nodes.tallies(context.run.id)}:
        if (parsed := NodeId.parse(level)).level and parsed.task == task:
            async for call in scan(context.store.nodes, context.run.id, level, EVERY, results=True):
                await archive(context, call)


async def _read_hashes(context: RunContext, task: str) -> dict[int, str]:
    return _decode_hashes(
        await context.store.documents.get(context.run.id, f"givens/{task}") or b"{}"
    )


async def match_items(context: RunContext, task: CallTask, digest: str, items: Collection) -> None:
    """Work out which superseded item each of a map's new items is."""
    earlier, now = await _read_hashes(context, task.id), list[str]()
    for index, item in enumerate(await items.page(0, items.count) if earlier else ()):
        try:
            if not context.vertices[task.id].grouped:
                item = await context.input_of(task, item=item, index=index)
            now.append(validity.input_hash(as_text(item)))
        except Failure:
            now.append("")  # The item will be skipped, or will fail by itself.
    origins = validity.match_origins(earlier, now)
    await context.put_document(f"origins/{task.id}/{digest}", encode(origins))


async def origin(context: RunContext, item: Node) -> int | None:
    """What `match_items` found for an item of a chain's first map, if the item has moved."""
    if not context.run.resumed or item.index is None:
        return None
    origins = await context.document(f"origins/{item.task}/{item.digest}", default=[])
    return origins[item.index] if origins and origins[item.index] != item.index else None


async def _hash_in_version_1(context: RunContext, node: Node) -> str:
    """Format version 1 has a call's prompt or arguments only in the log, and cuts long ones."""
    task = node.id.task
    if node.state != "completed" or not isinstance(context.tasks[task], CallTask):
        return ""
    logged = await context.cached(("log", task), partial(_logged_hashes, context, task))
    input_hash: str = logged.get(str(node.id), "")
    return input_hash


async def _logged_hashes(context: RunContext, task: str) -> dict[str, str]:
    return {
        entry["node_id"]: validity.input_hash(entry.get("task") or entry.get("args") or "")
        async for entry in scan_logs(context.store.logs, context.run.id, ["node_started"], task)
    }

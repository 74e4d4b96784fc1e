"""Stored nodes as the values that templates, reducers and callers see."""

from typing import Any

from fanfold.orchestration.records import SETTLED, Node, Run
from fanfold.orchestration.stores.protocols import Store, scan
from fanfold.values import decode


def value_of(node: Node) -> Any:
    if node.state == "failed" and node.fault:
        return {"failed": True, "error_code": node.fault.code}
    return decode(node.result) if node.result else None


def entry_of(node: Node) -> dict[str, Any]:
    return {"index": node.index, "status": node.state, "result": value_of(node)}


def is_current(run: Run, parent: Node, item: Node) -> bool:
    """An item outlives the expansion that it belonged to, when a resume changes the array."""
    return item.digest == parent.digest and run.state_of(item) != "pending"


async def entries(store: Store, run: Run, parent: Node, start: int, stop: int) -> list[Any]:
    """Part of a map's result. In a map that has not ended, some entries are `pending`."""
    span = range(parent.width or 0)[start:stop]
    found = {
        item.index: entry_of(item)
        async for item in scan(store, run.id, parent.task, span.start, span.stop, results=True)
        if item.state in SETTLED and is_current(run, parent, item)
    }
    return [found.get(i) or {"index": i, "status": "pending", "result": None} for i in span]


async def result_of(store: Store, run: Run, task: str) -> Any:
    node = await store.node(run.id, task)
    if node and node.width is not None:
        return await entries(store, run, node, 0, node.width)
    return node and value_of(node)

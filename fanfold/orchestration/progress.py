"""A run's progress and its status envelope, derived from the store."""

import time
from collections import defaultdict
from collections.abc import Callable
from copy import copy
from datetime import UTC, datetime
from typing import Any

from msgspec import Struct, to_builtins
from msgspec.json import Decoder

from fanfold.errors import NotFound
from fanfold.orchestration.activities.collections import is_current, result_of
from fanfold.orchestration.records import (
    SETTLED,
    Counts,
    Fault,
    Graph,
    Node,
    Request,
    Run,
    State,
    Summary,
    Tally,
    Vertex,
    task_of,
)
from fanfold.orchestration.stores.protocols import Store
from fanfold.usage import Usage

MISSING_LISTED = 100
ENTRY_BYTES = 50
"""What `{index, status, result}` adds to each item's result."""

_graph = Decoder(Graph).decode


async def read_graph(store: Store, run_id: str) -> Graph:
    if (body := await store.document(run_id, "graph")) is None:
        raise NotFound(f"no run has the id {run_id!r}")
    graph: Graph = _graph(body)
    return graph


class TaskProgress(Struct):
    vertex: Vertex
    node: Node | None
    """None until the task has started with today's inputs."""
    state: State
    counts: Counts
    """Of a map's items, or of the task itself."""
    usage: Usage
    size: int
    """Bytes in its result."""

    @property
    def expanded(self) -> bool:
        return self.node is not None and self.node.width is not None

    @property
    def has_result(self) -> bool:
        """A map has one from the start, so that finished items are readable whatever follows."""
        return self.state in SETTLED or self.expanded

    @property
    def succeeded(self) -> bool:
        return self.state in SETTLED and not self.counts.failed


async def progress(store: Store, run: Run) -> list[TaskProgress]:
    nodes = {node.task: node for node in await store.task_nodes(run.id)}
    tallies = defaultdict(list)
    for tally in await store.tallies(run.id):
        tallies[task_of(tally.task)].append(tally)
    graph = await read_graph(store, run.id)
    return [_progress(run, vertex, nodes.get(vertex.id), tallies[vertex.id]) for vertex in graph]


def _progress(run: Run, vertex: Vertex, node: Node | None, tallies: list[Tally]) -> TaskProgress:
    usage = copy(node.usage) if node else Usage()
    for tally in tallies:
        usage.add(tally.usage)
    if node and node.epoch < run.resumed and vertex.id in run.reopened and node.state != "waiting":
        node = None
    state = run.state_of(node) if node else "pending"
    task = TaskProgress(vertex, node, state, Counts(total=1), usage, node.size if node else 0)
    if not node or node.width is None:
        task.counts.add(state, 1)
        return task
    task.counts.total, task.size = node.width, node.width * ENTRY_BYTES
    for tally in tallies:
        if tally.digest == node.digest:
            task.counts.add(run.state_of(tally), tally.nodes)
            task.size += tally.size
    if run.fault and run.status == "Failed" and task_of(run.fault.node_id or "") == vertex.id:
        task.state = "failed"
    return task


def summarize(tasks: list[TaskProgress]) -> Summary:
    counts, usage = Counts(), Usage()
    for task in tasks:
        usage.add(task.usage)
        for name in counts.__struct_fields__:
            setattr(counts, name, getattr(counts, name) + getattr(task.counts, name))
    return Summary(counts, usage)


def pending(run: Run, nodes: list[Node]) -> list[Request]:
    # A node past its deadline still waits in the store, until something drives the run.
    timely = (node for node in nodes if not node.due or time.time() < node.due)
    waiting = (node for node in timely if run.state_of(node) == "waiting")
    return [
        each for node in waiting for each in node.requests if each.request_id not in run.answers
    ]


def finals(tasks: list[TaskProgress]) -> set[str]:
    """The tasks that no other uses: what the run was for."""
    used = {name for task in tasks for name in task.vertex.inputs}
    return {task.vertex.id for task in tasks} - used


def timestamp(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).isoformat(timespec="milliseconds")


def error_of(fault: Fault | None) -> dict[str, Any] | None:
    if not fault:
        return None
    return {"code": fault.code, "node_id": fault.node_id, "message": fault.message}


def headline(run: Run, summary: Summary) -> dict[str, Any]:
    """As much of the envelope as a list of runs shows."""
    return {
        "workflow_id": run.id,
        "runtime_status": run.status,
        "agent": run.agent,
        "workflow": run.workflow,
        "created_time": timestamp(run.created),
        "last_updated_time": timestamp(run.updated),
        "counts": to_builtins(summary.counts),
        "partial": run.status == "Completed" and summary.counts.failed > 0,
        "usage": to_builtins(summary.usage),
        "error": error_of(run.fault),
    }


Link = Callable[[str], str]


async def envelope(
    store: Store, run: Run, *, inline: float, link: Link | None, final: bool
) -> dict[str, Any]:
    tasks = await progress(store, run)
    summary = summarize(tasks)
    output: dict[str, Any] = {"results": await _results(store, run, tasks, inline, link, final)}
    counts = summary.counts
    if run.status == "Canceled":
        done = {"completed_count": counts.completed, "total_count": counts.total}
        output |= {"canceled": True, "reason": run.reason, **done}
    elif run.status == "Terminated":
        output |= {"terminated": True, "reason": run.reason}
    elif run.status == "Failed" and (fault := run.fault):
        output |= {"failed": True, "error": fault.message, "error_code": fault.code}
        output |= {"node_id": fault.node_id}
    return headline(run, summary) | {
        "custom_status": _custom_status(run, tasks, counts),
        "missing": await _missing(store, run, tasks),
        "pending": to_builtins(pending(run, [task.node for task in tasks if task.node])),
        "output": output,
    }


async def _results(
    store: Store, run: Run, tasks: list[TaskProgress], room: float, link: Link | None, final: bool
) -> dict[str, Any]:
    last = finals(tasks)
    shown = [task for task in tasks if task.has_result and (task.vertex.id in last or not final)]
    results: dict[str, Any] = dict.fromkeys(task.vertex.id for task in shown)
    for task in sorted(shown, key=lambda task: task.vertex.id not in last):
        name = task.vertex.id
        if task.size <= room:
            room -= task.size
            results[name] = await result_of(store, run, name)
        else:
            results[name] = {"omitted": True, "bytes": task.size}
            results[name] |= {"href": link(name)} if link else {}
    return results


async def _missing(store: Store, run: Run, tasks: list[TaskProgress]) -> list[dict[str, Any]]:
    """The first failed nodes. `counts.failed` says how many there are."""
    failed: list[Node] = []
    for task in tasks:
        if (node := task.node) and task.counts.failed and (room := MISSING_LISTED - len(failed)):
            if node.width is None:
                failed.append(node)
            else:
                items = await store.nodes(
                    run.id, node.task, 0, node.width, state="failed", limit=room
                )
                failed += (item for item in items if is_current(run, node, item))
    return [
        {"node_id": node.id, "code": node.fault.code, "item": node.item}
        for node in failed
        if node.fault
    ]


def _custom_status(run: Run, tasks: list[TaskProgress], counts: Counts) -> Any:
    if all(task.vertex.shape != "map" for task in tasks) and not counts.skipped:
        done = f"{counts.completed}/{counts.total} tasks done"
        if run.status == "Canceled":
            return f"canceled at {done}"
        running = [task.vertex.id for task in tasks if task.counts.running]
        return f"{done}, running={','.join(running[:20])}" if running else done

    def state(task: TaskProgress) -> dict[str, Any]:
        if not task.expanded:
            return {"state": task.state}
        name = {"running": "expanded", "completed": "aggregated"}.get(task.state, task.state)
        return {"state": name, "expanded_count": task.counts.total}

    return {
        "schema_version": 2,
        "counts": {
            "logical_total": len(tasks),
            "materialized_total": counts.total,
            "completed": counts.completed,
            "skipped": counts.skipped,
            "running": counts.running,
        },
        "nodes": {task.vertex.id: state(task) for task in tasks},
    }

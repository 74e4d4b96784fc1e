"""How far each task of a run has come, from its stored node and the totals over its items."""

import time
from collections import defaultdict
from collections.abc import Iterable
from copy import copy
from itertools import count
from typing import Literal

from msgspec import Struct
from msgspec.json import Decoder
from msgspec.structs import replace

from fanfold.errors import NotFound
from fanfold.orchestration import validity
from fanfold.orchestration.node_id import NodeId
from fanfold.orchestration.records import (
    SETTLED,
    Batch,
    Counts,
    Graph,
    Node,
    Question,
    Run,
    State,
    Tally,
    Totals,
    Vertex,
)
from fanfold.orchestration.stores.protocols import Store
from fanfold.usage import Usage

ENTRY_BYTES = 50
"""What `{index, status, result}` adds to each item's result."""

TaskState = State | Literal["stopped"]
"""A map or a reduce is `stopped` if its run stopped after some of its work was done."""

_graph = Decoder(Graph).decode


class Level(Struct):
    digest: str
    calls: int


class TaskProgress(Struct):
    vertex: Vertex
    node: Node | None
    """None until the task has started with today's inputs."""
    state: TaskState
    counts: Counts
    """They count a map's items, or else the task itself."""
    usage: Usage
    size: int
    """Bytes in its result."""
    levels: dict[str, Level]
    """A reduce's, by the name that their calls are stored under."""

    @property
    def width(self) -> int | None:
        """How many items a map has, once that is known."""
        return self.node.width if self.node else None

    @property
    def has_result(self) -> bool:
        """A map has one from the start, so that finished items are readable whatever follows."""
        return self.state in SETTLED or self.width is not None

    @property
    def partial(self) -> bool:
        return self.state == "completed" and self.counts.failed > 0

    @property
    def succeeded(self) -> bool:
        return self.state in SETTLED and not self.counts.failed


async def read_graph(store: Store, run_id: str) -> Graph:
    if (body := await store.documents.get(run_id, "graph")) is None:
        raise NotFound(f"no run has the id {run_id!r}")
    graph: Graph = _graph(body)
    return graph


async def read_progress(store: Store, run: Run) -> list[TaskProgress]:
    nodes, tallies = await store.nodes.tasks(run.id), await store.nodes.tallies(run.id)
    return progress(run, await read_graph(store, run.id), nodes, tallies)


def progress(
    run: Run, graph: Graph, nodes: Iterable[Node], tallies: Iterable[Tally]
) -> list[TaskProgress]:
    own = {node.task: node for node in nodes}
    parts = defaultdict(list)
    for tally in tallies:
        parts[NodeId.parse(tally.task).task].append(tally)
    return [_progress(run, vertex, own.get(vertex.id), parts[vertex.id]) for vertex in graph]


def _progress(run: Run, vertex: Vertex, node: Node | None, tallies: list[Tally]) -> TaskProgress:
    usage = copy(node.usage) if node else Usage()
    for tally in tallies:
        usage.add(tally.usage)
    if node and not validity.is_current_task(run, node):
        node = None
    state = validity.state_of(run, node) if node else "pending"
    levels = _levels(vertex.id, tallies) if node and state != "skipped" else {}
    task = TaskProgress(vertex, node, state, Counts(1), usage, node.size if node else 0, levels)
    if not node or node.width is None or state == "skipped":
        task.counts.add(state, 1)
        if state == "pending" and levels:
            task.state = _halfway(run)
        return task
    task.counts.total, task.size = node.width, node.width * ENTRY_BYTES
    for tally in tallies:
        if validity.is_part_of(node, tally):
            task.counts.add(validity.state_of(run, tally), tally.nodes)
            task.size += tally.size
    blamed = NodeId.parse(run.fault.node_id or "").task if run.fault else None
    if run.status == "Failed" and blamed == vertex.id:
        task.state = "failed"
    elif state == "pending" or (state == "completed" and task.counts.ended < node.width):
        # One that completed is unfinished again once a resume is to try its failed items.
        task.state = _halfway(run) if task.counts.ended else "pending"
    return task


def _halfway(run: Run) -> TaskState:
    return "running" if run.active else "stopped"


def _levels(task: str, tallies: list[Tally]) -> dict[str, Level]:
    """A reduce's levels as they were last chunked. The store also has the calls of older chunks."""
    levels: dict[str, Level] = {}
    since = 0
    for number in count(1):
        # Calls that are older than those of the level below were made from something else.
        name = str(NodeId(task, level=number))
        if not (found := [each for each in tallies if each.task == name and each.epoch >= since]):
            break
        digest = max(found, key=lambda each: each.epoch).digest
        current = [each for each in found if each.digest == digest]
        levels[name] = Level(digest, sum(each.nodes for each in current))
        since = min(each.epoch for each in current)
    return levels


def shown(tasks: list[TaskProgress]) -> list[TaskProgress]:
    """Without loops' gates, and without the rounds that have not been reached."""
    by_id = {task.vertex.id: task for task in tasks}

    def is_shown(task: TaskProgress) -> bool:
        if task.vertex.type == "gate":
            return task.state == "failed"
        if not task.vertex.gate:
            return True
        gate = by_id[task.vertex.gate]
        return gate.state == "completed" or (not gate.vertex.gate and gate.state != "skipped")

    # What waited for a hidden task is shown to wait for what that one did, and for no more.
    stand_ins: dict[str, tuple[str, ...]] = {}

    def needs(task: TaskProgress) -> tuple[str, ...]:
        own, found = task.vertex, task.vertex.needs
        if own.type == "gate" and own.gate:
            found = tuple(each for each in found if each != own.gate)
        elif own.type == "repeat":
            found = found[-1:]
        return tuple(dict.fromkeys(name for each in found for name in stand_ins.get(each, [each])))

    listed = []
    for task in tasks:
        if not is_shown(task):
            stand_ins[task.vertex.id] = needs(task)
        elif task.vertex.gate or task.vertex.type == "repeat":
            listed.append(replace(task, vertex=replace(task.vertex, needs=needs(task))))
        else:
            listed.append(task)
    return listed


def unmapped_failures(run: Run, tasks: list[TaskProgress]) -> int:
    """The input's failed rows count as nodes, unless a map has made them its items."""
    return 0 if any(task.vertex.failed_rows and task.width for task in tasks) else run.failed_rows


def summarize(run: Run, tasks: list[TaskProgress]) -> Totals:
    unmapped = unmapped_failures(run, tasks)
    counts, usage = Counts(total=unmapped, failed=unmapped), Usage()
    for task in tasks:
        usage.add(task.usage)
    for task in shown(tasks):
        for name in counts.__struct_fields__:
            setattr(counts, name, getattr(counts, name) + getattr(task.counts, name))
    return Totals(counts, usage)


async def series_with_batches(store: Store, run: Run) -> list[Run]:
    """The run, and those that it takes over from whose batches it must wait for."""
    runs, earlier = [run], run
    while run.allowance.economy and earlier.series and (previous := earlier.series.previous):
        if not (found := await store.runs.get(previous)):
            break
        earlier = found
        is_of_use = run.reuse == "on" or (run.series and found.id in run.series.lenders)
        if is_of_use and any(each.step != "deleted" for each in found.batches):
            runs.append(found)
    return runs


async def batches_out(store: Store, run: Run) -> list[Batch]:
    runs = await series_with_batches(store, run)
    return [batch for each in runs for batch in each.batches if batch.is_out]


def open_questions(run: Run, nodes: Iterable[Node]) -> list[Question]:
    # A node past its deadline still waits in the store, until something drives the run.
    timely = (node for node in nodes if not node.due or time.time() < node.due)
    waiting = (node for node in timely if validity.state_of(run, node) == "waiting")
    asked = (question for node in waiting for question in node.questions)
    return [question for question in asked if question.request_id not in run.answers]

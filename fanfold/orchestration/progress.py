"""How far each task of a run has come, from its stored node and the totals over its items."""

import time
from collections import Counter, defaultdict
from collections.abc import Iterable
from copy import copy

from msgspec import Struct
from msgspec.json import Decoder

from fanfold.errors import NotFound
from fanfold.orchestration import validity
from fanfold.orchestration.records import (
    SETTLED,
    Counts,
    Graph,
    Node,
    Question,
    Run,
    State,
    Tally,
    Totals,
    Vertex,
    task_of,
)
from fanfold.orchestration.stores.protocols import Store
from fanfold.usage import Usage

ENTRY_BYTES = 50
"""What `{index, status, result}` adds to each item's result."""

_graph = Decoder(Graph).decode


class TaskProgress(Struct):
    vertex: Vertex
    node: Node | None
    """None until the task has started with today's inputs."""
    state: State
    counts: Counts
    """They count a map's items, or else the task itself."""
    usage: Usage
    size: int
    """Bytes in its result."""
    levels: Counter[str]
    """How many calls each level of a reduce has made."""

    @property
    def width(self) -> int | None:
        """How many items a map has, once that is known."""
        return self.node.width if self.node else None

    @property
    def has_result(self) -> bool:
        """A map has one from the start, so that finished items are readable whatever follows."""
        return self.state in SETTLED or self.width is not None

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
        parts[task_of(tally.task)].append(tally)
    return [_progress(run, vertex, own.get(vertex.id), parts[vertex.id]) for vertex in graph]


def _progress(run: Run, vertex: Vertex, node: Node | None, tallies: list[Tally]) -> TaskProgress:
    usage, levels = copy(node.usage) if node else Usage(), Counter[str]()
    for tally in tallies:
        usage.add(tally.usage)
        if tally.task != vertex.id:
            levels[tally.task] += tally.nodes
    if node and not validity.is_current_task(run, node):
        node = None
    state = validity.state_of(run, node) if node else "pending"
    task = TaskProgress(vertex, node, state, Counts(1), usage, node.size if node else 0, levels)
    if not node or node.width is None or state == "skipped":
        task.counts.add(state, 1)
        return task
    task.counts.total, task.size = node.width, node.width * ENTRY_BYTES
    for tally in tallies:
        if validity.is_part_of(node, tally):
            task.counts.add(validity.state_of(run, tally), tally.nodes)
            task.size += tally.size
    if run.fault and run.status == "Failed" and task_of(run.fault.node_id or "") == vertex.id:
        task.state = "failed"
    elif state == "completed" and task.counts.ended < node.width:
        task.state = "pending"  # A resume will try its failed items again.
    return task


def summarize(tasks: list[TaskProgress]) -> Totals:
    counts, usage = Counts(), Usage()
    for task in tasks:
        usage.add(task.usage)
        for name in counts.__struct_fields__:
            setattr(counts, name, getattr(counts, name) + getattr(task.counts, name))
    return Totals(counts, usage)


def open_questions(run: Run, nodes: Iterable[Node]) -> list[Question]:
    # A node past its deadline still waits in the store, until something drives the run.
    timely = (node for node in nodes if not node.due or time.time() < node.due)
    waiting = (node for node in timely if validity.state_of(run, node) == "waiting")
    asked = (question for node in waiting for question in node.questions)
    return [question for question in asked if question.request_id not in run.answers]

"""How much each task of a trial would read and give in the whole run."""

import re
from bisect import bisect_right
from dataclasses import dataclass
from graphlib import TopologicalSorter

from fanfold.orchestration.activities.collections import value_of
from fanfold.orchestration.activities.sampling import read_sample
from fanfold.orchestration.progress import TaskProgress
from fanfold.orchestration.records import Run, chain_head
from fanfold.orchestration.stores.protocols import Store, read_document
from fanfold.policy.references import referenced
from fanfold.policy.templates import Template

_MERGES = re.compile(
    r"\b(group\s+by\b|distinct\b|(count|count_if|sum|avg|median|min|max)\s*\()", re.IGNORECASE
)
_LIMIT = re.compile(r"\blimit\s+(\d+)(\s+offset\s+\d+)?[\s;]*$", re.IGNORECASE)


@dataclass
class Size:
    reads: float = 1
    """How many times more items it would read than it did."""
    gives: float = 1
    """How many times longer its result would be."""
    rows: int = 0
    """How many rows or completed items it gave in the trial."""
    nodes: float = 1
    more_bytes: float = 0
    """What each prompt would gain from the results that it quotes whole."""
    guessed: frozenset[str] = frozenset()
    """The tasks, this or earlier, whose number of rows, items or groups is a guess."""


async def sizes(store: Store, run: Run, progress: list[TaskProgress]) -> dict[str, Size]:
    plan = await read_document(store.documents, run.id, "plan")
    written = {task["id"]: task for task in plan["tasks"]}
    tasks = {task.vertex.id: task for task in progress}
    vertices = {name: task.vertex for name, task in tasks.items()}
    samples = {name: await read_sample(store, run.id, name) for name in tasks}
    found: dict[str, Size] = {}
    for name in TopologicalSorter({n: v.inputs for n, v in vertices.items()}).static_order():
        task, vertex, fields = tasks[name], vertices[name], written[name]
        data = sorted(referenced([fields.get(k) for k in ("for_each", "reduce", "from", "args")]))
        given = max((found[each] for each in data), key=lambda s: s.gives, default=Size())
        rows = await _rows(store, run, task)
        size = found[name] = Size(given.gives, rows=rows, guessed=given.guessed)
        rows_read, sample = given.rows, samples[name]
        if sample and sample.indexes:
            rows_read = len(sample.indexes)
            size.reads *= sample.population / rows_read
        size.gives = size.reads

        if vertex.grouped and task.width:
            head = name if sample else chain_head(vertices, data[0])
            first = samples[head]
            counted = first and first.groups.get(name)
            # The count holds only if it was of the whole array, and no item was left out since.
            if first and counted and size.reads == first.population / (rows_read or 1):
                size.nodes = counted
            else:
                size.nodes = _groups(task.width, rows_read, size.reads)
                size.guessed |= {name} if size.reads > 1 else set()
            size.gives = size.nodes / task.width
        elif vertex.source:
            size.nodes = found[vertex.source].nodes
            size.guessed |= {name} if "when" in fields and size.reads > 1 else set()
        elif vertex.shape == "map":
            size.nodes = sample.length * given.gives if sample else 0
        elif vertex.type == "sub_agent":
            size.gives = 1
        elif vertex.type == "query" and size.reads > 1:
            size.gives = _rows_of_query(fields["sql"], size, rows_read) / (size.rows or 1)
            size.guessed |= {name}

        for quoted in Template(fields.get("task")).references:
            if quoted.root in found and not quoted.path:
                size.more_bytes += tasks[quoted.root].size * (found[quoted.root].gives - 1)
                size.guessed |= found[quoted.root].guessed
    return found


async def _rows(store: Store, run: Run, task: TaskProgress) -> int:
    node = task.width is None and await store.nodes.get(run.id, task.vertex.id)
    result = node and value_of(node)
    return len(result) if isinstance(result, list) else task.counts.completed


def _rows_of_query(sql: str, size: Size, rows_read: int) -> float:
    rows = size.rows * size.reads
    if _MERGES.search(sql):
        rows = _groups(size.rows, rows_read, size.reads)
    return min(rows, int(limit[1])) if (limit := _LIMIT.search(sql)) else rows


def _groups(seen: int, items: int, scale: float) -> float:
    """The method-of-moments estimate: how many equal groups would show `seen` in such a sample."""
    if not 0 < seen < items or scale <= 1:
        return seen * scale
    population = round(items * scale)

    def expected(groups: int) -> float:
        return float(groups * (1 - (1 - 1 / scale) ** (population / groups)))

    return seen + bisect_right(range(seen + 1, population + 1), float(seen), key=expected)

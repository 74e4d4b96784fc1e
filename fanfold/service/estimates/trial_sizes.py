"""How much each task of a trial would read and give in the whole run.

A sample cannot tell how many rows a query will give, how many groups a model will make, or how
many answers will meet a condition. Each of those has a likely size, and often an upper bound.
"""

from bisect import bisect_right
from dataclasses import dataclass
from graphlib import TopologicalSorter
from math import inf

from fanfold.data.queries.messages import Outline
from fanfold.orchestration.activities.collections import value_of
from fanfold.orchestration.activities.sampling import read_outline, read_sample
from fanfold.orchestration.progress import TaskProgress
from fanfold.orchestration.records import Run, chain_head
from fanfold.orchestration.stores.protocols import Store, read_document
from fanfold.policy.references import referenced
from fanfold.policy.templates import Template


@dataclass
class Size:
    reads: float = 1
    """How many times more items it would read than it did."""
    asks: float = 1
    """The share of those that would need a call of their own."""
    gives: float = 1
    """How many times longer its result would be."""
    rows: int = 0
    """How many rows or completed items it gave in the trial."""
    nodes: float = 1
    more_bytes: float = 0
    """What each prompt would gain from the results that it quotes whole."""
    guessed: frozenset[str] = frozenset()
    """The tasks, this or earlier, whose number of rows, items or groups is not known."""
    bounded: bool = True
    """False if one of those has no bound, or gave the trial nothing to measure a call by."""

    def bound(self, rows: float) -> None:
        """Take it to give so many rows in the whole run."""
        self.bounded &= rows < inf and bool(self.rows or not rows)
        self.gives = rows / self.rows if self.bounded and self.rows else 1


async def sizes(
    store: Store, run: Run, progress: list[TaskProgress], *, at_most: bool = False
) -> dict[str, Size]:
    """What is not known has its likely size, or with `at_most` its bound."""
    plan = await read_document(store.documents, run.id, "plan")
    written = {task["id"]: task for task in plan["tasks"]}
    tasks = {task.vertex.id: task for task in progress}
    vertices = {name: task.vertex for name, task in tasks.items()}
    samples = {name: await read_sample(store, run.id, name) for name in tasks}
    found: dict[str, Size] = {}
    for name in TopologicalSorter({n: v.inputs for n, v in vertices.items()}).static_order():
        task, vertex, fields = tasks[name], vertices[name], written[name]
        data = sorted(referenced([fields.get(k) for k in ("for_each", "reduce", "from", "args")]))
        source = max((found[each] for each in data), key=lambda s: s.gives, default=Size())
        size = found[name] = Size(source.gives, rows=await _rows(store, run, task))
        size.guessed, size.bounded = source.guessed, all(found[each].bounded for each in data)
        if round := fields.get("in_round"):
            # The whole run may need rounds that the sample did not.
            size.guessed |= {round["loop"]}
            size.bounded &= tasks[round["gate"]].state == "completed"
        rows_read, sample = source.rows, samples[name]
        if sample and sample.indexes:
            rows_read = len(sample.indexes)
            size.reads *= sample.population / rows_read
            size.asks = (sample.distinct or sample.population) / sample.population
        size.gives, all_read = size.reads, rows_read * size.reads

        if vertex.has_trees and task.width:
            head = name if sample else chain_head(vertices, data[0])
            first = samples[head]
            counted = first and first.groups.get(name)
            # The count holds only if it was of the whole array, and no item was left out since.
            if first and counted and size.reads == first.population / (rows_read or 1):
                size.nodes = counted
            elif size.reads > 1:
                size.nodes = all_read if at_most else _groups(task.width, rows_read, size.reads)
                size.guessed |= {name}
            else:
                size.nodes = task.width * size.reads
            size.gives = size.nodes / task.width
        elif vertex.source:
            size.nodes = found[vertex.source].nodes
            if "when" in fields and size.reads > 1:
                size.guessed |= {name}
                if at_most:
                    size.bound(all_read)
                    size.reads = size.gives
        elif vertex.shape == "map":
            size.nodes = sample.length * source.gives if sample else 0
        elif vertex.type == "sub_agent":
            size.gives = 1
        elif vertex.type == "query" and size.reads > 1:
            outline = await read_outline(store, run.id, name)
            size.guessed |= {name}
            if at_most:
                size.bound(_within(outline, inf if outline.multiplies else all_read))
            else:
                likely = _groups(size.rows, rows_read if outline.merges else 0, size.reads)
                size.gives = _within(outline, likely) / (size.rows or 1)

        for quoted in Template(fields.get("task")).references:
            if quoted.root in found and not quoted.path:
                size.more_bytes += tasks[quoted.root].size * (found[quoted.root].gives - 1)
                size.guessed |= found[quoted.root].guessed
                size.bounded &= found[quoted.root].bounded
    return found


async def _rows(store: Store, run: Run, task: TaskProgress) -> int:
    node = task.width is None and await store.nodes.get(run.id, task.vertex.id)
    result = node and value_of(node)
    return len(result) if isinstance(result, list) else task.counts.completed


def _within(outline: Outline, rows: float) -> float:
    return rows if outline.limit is None else min(rows, outline.limit)


def _groups(seen: int, items: int, scale: float) -> float:
    """The method-of-moments estimate: how many equal groups would show `seen` in such a sample."""
    if not 0 < seen < items or scale <= 1:
        return seen * scale
    population = round(items * scale)

    def expected(groups: int) -> float:
        return float(groups * (1 - (1 - 1 / scale) ** (population / groups)))

    return seen + bisect_right(range(seen + 1, population + 1), float(seen), key=expected)

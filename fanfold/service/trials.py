"""A trial, and what the whole run would take, from what the trial took."""

import re
from collections import defaultdict
from collections.abc import Mapping
from graphlib import TopologicalSorter
from math import ceil
from typing import Any, NamedTuple

from typing_extensions import TypedDict

from fanfold.errors import Invalid, Problem
from fanfold.orchestration.activities.sampling import read_packing, read_sample
from fanfold.orchestration.progress import TaskProgress
from fanfold.orchestration.records import Run, Throughput, Trial, task_of
from fanfold.orchestration.stores.protocols import Store, read_document
from fanfold.policy.plan import AgentTask, Plan
from fanfold.policy.references import referenced
from fanfold.policy.trials import tried
from fanfold.specialists.catalog import Agent

OUTPUT_WEIGHT = 4
"""About how many times dearer a model's writing is than its reading."""
_NARROWS = re.compile(r"\b(group\s+by|limit|distinct)\b", re.IGNORECASE)


class Projection(TypedDict):
    """Of a run that reuses nothing."""

    calls: int
    """Requests to models."""
    tokens: int
    cost: float | None
    seconds: float | None
    """None if the trial bought no reply for some task, and so could not time it."""


class _Growth(NamedTuple):
    """How many times the trial's figure the whole run's would be."""

    calls: float
    tokens: float
    cost: float


def trial_of(plan: Plan, items: int, agents: Mapping[str, Agent], slots: int) -> tuple[Plan, Trial]:
    """The part of the plan that is tried, and what the run's record is to say of it."""
    if items < 1:
        raise Invalid(Problem("value_invalid", "sample", "must be 1 or more"))
    part, throughput = tried(plan), {}
    for task in part.tasks:
        if isinstance(task, AgentTask):
            model = agents[task.agent].model
            at_once = min(slots, model.max_concurrency or slots)
            throughput[task.id] = Throughput(
                at_once, model.requests_per_minute, model.tokens_per_minute
            )
    kept = {task.id for task in part.tasks}
    return part, Trial(items, tuple(t.id for t in plan.tasks if t.id not in kept), throughput)


async def project(store: Store, run: Run, tasks: list[TaskProgress]) -> Projection:
    assert run.trial
    scales, busy = await _scales(store, run, tasks), await _busy_seconds(store, run)
    whole = Projection(calls=0, tokens=0, cost=0.0, seconds=0.0)
    for task in tasks:
        name, usage = task.vertex.id, task.usage
        growth = await _growth(store, run, task, scales[name])
        replies = usage.bought_replies + usage.reused_replies
        calls, tokens = (
            replies * growth.calls,
            (usage.total_tokens + usage.saved_tokens) * growth.tokens,
        )
        whole["calls"] += round(calls)
        whole["tokens"] += round(tokens)
        if whole["cost"] is None or usage.unpriced_models or usage.saved_cost is None:
            whole["cost"] = None
        else:
            whole["cost"] += ((usage.cost or 0) + usage.saved_cost) * growth.cost
        if whole["seconds"] is None or (replies and not usage.bought_replies):
            whole["seconds"] = None
        else:
            work = busy[name] * (replies / usage.bought_replies if replies else 1)
            limits = run.trial.throughput.get(name, Throughput(run.allowance.slots))
            whole["seconds"] += _seconds(task, work, growth.calls, calls, tokens, limits)
    return whole


def _seconds(
    task: TaskProgress, work: float, growth: float, calls: float, tokens: float, limits: Throughput
) -> float:
    """`work` is the sum of the seconds that the trial's nodes took."""
    nodes = sum(level.calls for level in task.levels.values()) or task.counts.ended or 1
    whole = round(nodes * growth)
    # A tree that has grown ends in one more call, which waits for the others.
    rounds = ceil(whole / limits.at_once) + (bool(task.levels) and whole > nodes)
    return max(
        rounds * work / nodes,
        60 * calls / (limits.requests_per_minute or float("inf")),
        60 * tokens / (limits.tokens_per_minute or float("inf")),
    )


async def _scales(store: Store, run: Run, tasks: list[TaskProgress]) -> dict[str, float]:
    """How many times more items each task would read in the whole run."""
    plan: dict[str, Any] = await read_document(store.documents, run.id, "plan")
    written = {task["id"]: task for task in plan["tasks"]}
    vertices, reads, gives = {t.vertex.id: t.vertex for t in tasks}, {}, dict[str, float]()
    for name in TopologicalSorter({n: v.inputs for n, v in vertices.items()}).static_order():
        vertex, task = vertices[name], written[name]
        data = referenced([task.get(key) for key in ("for_each", "reduce", "from", "args")])
        scale = max((gives[each] for each in data), default=1)
        if (sample := await read_sample(store, run.id, name)) and sample.indexes:
            scale *= sample.population / len(sample.indexes)
        # Groups, an answer and a query's totals are taken to be as many as they were.
        merges = "reduce" in task or (vertex.type == "sub_agent" and vertex.shape == "single")
        reads[name], gives[name] = (
            scale,
            1 if merges or _NARROWS.search(task.get("sql", "")) else scale,
        )
    return reads


async def _growth(store: Store, run: Run, task: TaskProgress, scale: float) -> _Growth:
    if not task.levels:
        return _Growth(*[scale if task.vertex.shape == "map" else 1] * 3)
    trees = range(task.width or 1)
    answer = task.size / len(trees)

    async def totals(scale: float) -> list[float]:
        calls = read = 0.0
        for tree in trees:
            if packing := await read_packing(store, run.id, task.vertex.id, tree):
                leaves = ceil(packing.items * scale / packing.room) or 1
                calls += (own := leaves + (leaves > 1))
                read += own * packing.fixed + packing.items * scale + (own - 1) * answer
        return [calls, read + calls * answer, read + calls * answer * OUTPUT_WEIGHT]

    pairs = zip(await totals(scale), await totals(1), strict=True)
    return _Growth(*(whole / (trial or 1) for whole, trial in pairs))


async def _busy_seconds(store: Store, run: Run) -> dict[str, float]:
    """By task, in requests and tools. A node's own time would include the start of the process."""
    seconds: dict[str, float] = defaultdict(float)
    after, events = 0, ("model_request", "tool_call")
    while page := await store.logs.read(run.id, events=events, after=after):
        for entry in page:
            seconds[task_of(entry.get("node_id", ""))] += entry.get("seconds", 0)
        after = page[-1]["seq"]
    return seconds

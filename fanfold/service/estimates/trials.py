"""A trial, and what the whole run would take, from what the trial took."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from math import ceil, inf

from fanfold.codes import Code
from fanfold.errors import Invalid, Problem
from fanfold.logs import Entry
from fanfold.orchestration.activities.chunking import MEAN_FILL
from fanfold.orchestration.activities.sampling import read_chunking
from fanfold.orchestration.node_id import NodeId
from fanfold.orchestration.progress import TaskProgress
from fanfold.orchestration.records import Run, Throughput, Trial
from fanfold.orchestration.stores.protocols import Store, scan_logs
from fanfold.policy.owner import OwnerPolicy
from fanfold.policy.plan import AgentTask, CallTask, Gate, Plan, Task, ToolTask
from fanfold.policy.references import mapped
from fanfold.policy.trials import in_the_way, tried
from fanfold.service.estimates.prefixes import Growth, growth_of_map, priced_prefixes
from fanfold.service.estimates.trial_sizes import Size, sizes
from fanfold.service.status.types import Bill, Projection
from fanfold.specialists.catalog import Agent
from fanfold.usage import BYTES_PER_TOKEN
from fanfold.wording import listed

BATCH_PRICE = 0.5
OUTPUT_WEIGHT = 4
"""About how many times dearer a model's writing is than its reading."""


def trial_of(
    plan: Plan, items: int, agents: Mapping[str, Agent], policy: OwnerPolicy
) -> tuple[Plan, Trial]:
    """The part of the plan that is tried, and what the run's record is to say of it."""
    if items < 1:
        raise Invalid(Problem("value_invalid", "sample", "must be 1 or more"))
    part, throughput, slots = tried(plan, policy), {}, policy.budget.max_parallelism
    if reasons := list(_refusals(plan, part, agents, policy)):
        raise Invalid(*(Problem(Code.TRIAL_WOULD_ACT, "sample", each) for each in reasons))
    for task in part.tasks:
        if isinstance(task, AgentTask):
            model = agents[task.agent].model
            at_once = min(
                filter(None, (slots, model.max_concurrency, task.execution.max_parallelism))
            )
            throughput[task.id] = Throughput(
                at_once, model.requests_per_minute, model.tokens_per_minute
            )
    kept = {task.id for task in part.tasks}
    untried = tuple(t.id for t in plan.tasks if t.id not in kept and _is_named(t))
    return part, Trial(items, untried, throughput, dict(_as_wide_as(plan, kept)))


def _is_named(task: Task) -> bool:
    """A loop's first round stands for its others."""
    return not isinstance(task, Gate) and not (task.in_round and task.in_round.number > 1)


def _refusals(
    plan: Plan, part: Plan, agents: Mapping[str, Agent], policy: OwnerPolicy
) -> Iterator[str]:
    only = "a trial calls only read-only tools"
    for slug in sorted(part.specialists):
        if names := [tool.name for tool in agents[slug].tools if not tool.read_only]:
            yield (
                f"{only}, and {slug!r} may call {listed(names)}; write @tool(read_only=True) on "
                "each that changes nothing, and take any other out of the agent's tools"
            )
    if part.specialists or (part.tasks and not plan.specialists):
        return
    if names := [task.tool for task in in_the_way(plan, policy) if isinstance(task, ToolTask)]:
        yield (
            f"{only}, and every specialist waits for one of {listed(names)}; write "
            "@workflow_tool(read_only=True) on each that changes nothing"
        )
    else:
        yield f"{only}, and a trial of this plan would ask no specialist; use a smaller input"


def _as_wide_as(plan: Plan, kept: set[str]) -> Iterator[tuple[str, str]]:
    tasks = {task.id: task for task in plan.tasks}
    arrays = {t.id: t.for_each for t in plan.tasks if isinstance(t, CallTask) and t.for_each}
    for name in arrays.keys() - kept:
        alike = (other for other in arrays if other in kept and arrays[other] == arrays[name])
        if other := mapped(arrays[name], tasks) or next(alike, None):
            yield name, other


async def project(store: Store, run: Run, tasks: list[TaskProgress]) -> Projection:
    whole = await _projection(store, run, tasks, await sizes(store, run, tasks))
    if whole["guessed"]:
        size, whole["at_most"] = await sizes(store, run, tasks, at_most=True), None
        if all(size[task.vertex.id].bounded for task in tasks if task.vertex.type == "sub_agent"):
            most = await _projection(store, run, tasks, size)
            whole["at_most"] = Bill(calls=most["calls"], tokens=most["tokens"], cost=most["cost"])
    return whole


async def cost_at(store: Store, run: Run, task: TaskProgress, scale: float) -> float | None:
    """What a trial's only map would cost with `scale` times its items."""
    return (await _projection(store, run, [task], {task.vertex.id: Size(scale)}))["cost"]


async def _projection(
    store: Store, run: Run, tasks: list[TaskProgress], size: dict[str, Size]
) -> Projection:
    assert run.trial
    busy, prefixes = await _busy_seconds(store, run), await priced_prefixes(store, run)
    asking = (task.vertex.id for task in tasks if task.vertex.type == "sub_agent")
    whole = Projection(
        calls=0,
        tokens=0,
        cost=0.0,
        seconds=0.0,
        nodes=_nodes(run.trial, size),
        max_nodes=run.allowance.nodes,
        guessed=sorted({guess for name in asking for guess in size[name].guessed}),
        over=[],
    )
    for task in tasks:
        name, usage = task.vertex.id, task.usage
        growth = await _growth(store, run, task, size[name], prefixes[name])
        growth = _with_quotes(growth, task, size[name])
        replies = usage.bought_replies + usage.reused_replies
        calls = replies * growth.calls
        tokens = (usage.total_tokens + usage.saved_tokens) * growth.tokens
        price = BATCH_PRICE if name in run.trial.batched else 1
        whole["calls"] += round(calls)
        whole["tokens"] += round(tokens)
        if whole["cost"] is None or usage.unpriced_models or usage.saved_cost is None:
            whole["cost"] = None
        else:
            whole["cost"] += ((usage.cost or 0) + usage.saved_cost) * growth.cost * price
        if whole["seconds"] is None or price < 1 or (replies and not usage.bought_replies):
            whole["seconds"] = None
        else:
            work = busy[name] * (replies / usage.bought_replies if replies else 1)
            limits = run.trial.throughput.get(name, Throughput(run.allowance.slots))
            whole["seconds"] += _seconds(task, work, growth.calls, calls, tokens, limits)
    allowed = run.allowance
    passed = {
        "max_nodes": whole["nodes"] > allowed.nodes,
        "max_tokens": whole["tokens"] > allowed.tokens,
        "max_cost": (whole["cost"] or 0) > (allowed.cost or inf),
    }
    return whole | {"over": [name for name, is_passed in passed.items() if is_passed]}


def _nodes(trial: Trial, size: dict[str, Size]) -> int:
    def of(name: str) -> float:
        while name in trial.as_wide_as:
            name = trial.as_wide_as[name]
        return size[name].nodes if name in size else 1

    return round(sum(map(of, (*size, *trial.untried))))


def _seconds(
    task: TaskProgress, work: float, growth: float, calls: float, tokens: float, limits: Throughput
) -> float:
    """`work` is the sum of the seconds that the trial's nodes took."""
    nodes = sum(level.calls for level in task.levels.values())
    nodes = nodes or ceil(task.counts.ended / task.vertex.pack) or 1
    whole = round(nodes * growth)
    # A tree that has grown ends in one more call, which waits for the others.
    rounds = ceil(whole / limits.at_once) + (bool(task.levels) and whole > nodes)
    return max(
        rounds * work / nodes,
        60 * calls / (limits.requests_per_minute or inf),
        60 * tokens / (limits.tokens_per_minute or inf),
    )


async def _growth(
    store: Store, run: Run, task: TaskProgress, size: Size, prefixes: list[Entry]
) -> Growth:
    if task.vertex.shape == "map" and not task.levels:
        return growth_of_map(task, size.reads * size.asks, prefixes)
    if not task.levels:
        return Growth(1, 1, 1)
    trees = range(task.width or 1)
    answer = task.size / len(trees)

    async def totals(scale: float, groups: float) -> list[float]:
        """Each of the trial's trees stands for `groups` trees of `scale` times its items."""
        calls = read = 0.0
        for tree in trees:
            if chunking := await read_chunking(store, run.id, task.vertex.id, tree):
                rooms = chunking.items * scale / chunking.room
                leaves = 1 + ceil(max(rooms - 1, 0) / MEAN_FILL)
                calls += (own := leaves + (leaves > 1))
                read += own * chunking.fixed + chunking.items * scale + (own - 1) * answer
        written = calls * answer
        return [groups * each for each in (calls, read + written, read + written * OUTPUT_WEIGHT)]

    pairs = zip(await totals(size.reads / size.gives, size.gives), await totals(1, 1), strict=True)
    return Growth(*(whole / (trial or 1) for whole, trial in pairs))


def _with_quotes(growth: Growth, task: TaskProgress, size: Size) -> Growth:
    """A prompt that quotes a sampled result grows with it, and its answer is taken not to."""
    usage = task.usage
    if not (tokens := usage.total_tokens + usage.saved_tokens):
        return growth
    calls = (usage.bought_replies + usage.reused_replies) * growth.calls
    more = calls * size.more_bytes / BYTES_PER_TOKEN
    weighted = tokens + (OUTPUT_WEIGHT - 1) * task.size / BYTES_PER_TOKEN
    return Growth(growth.calls, growth.tokens + more / tokens, growth.cost + more / weighted)


async def _busy_seconds(store: Store, run: Run) -> dict[str, float]:
    """Each task's time in requests and tools. A node's own time would include slow imports."""
    seconds: dict[str, float] = defaultdict(float)
    async for entry in scan_logs(store.logs, run.id, ("model_request", "tool_call")):
        seconds[NodeId.parse(entry.get("node_id", "")).task] += entry.get("seconds", 0)
    return seconds

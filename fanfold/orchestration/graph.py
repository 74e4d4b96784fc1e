"""From a plan to the graph that the scheduler follows."""

from collections.abc import Mapping
from typing import NamedTuple

from msgspec.structs import replace

from fanfold.orchestration.records import Graph, Vertex
from fanfold.policy.expand import ExpandedPlan
from fanfold.policy.plan import (
    AgentTask,
    CallTask,
    EarlierTask,
    FrameworkTask,
    RepeatEnd,
    Task,
    is_map,
)
from fanfold.policy.references import (
    dependencies,
    mapped,
    referenced,
    takes_input_rows,
    templated_fields,
)


class Asking(NamedTuple):
    """How a specialist is asked."""

    model: str
    pack: int = 1
    in_batches: bool = False


def graph_of(plan: ExpandedPlan, agents: Mapping[str, Asking], failed_rows: int = 0) -> Graph:
    """The input lacks `failed_rows` rows."""
    tasks = {task.id: task for task in plan.tasks}
    asks = {t.id: agents.get(t.agent, Asking("")) for t in plan.tasks if isinstance(t, AgentTask)}
    used = dict.fromkeys(each.model for each in asks.values())
    pools = {model: pool for pool, model in enumerate(used, 1)} if len(used) > 1 else {}

    def vertex(task: Task) -> Vertex:
        gate = task.in_round.gate if task.in_round else None
        plain = replace(_vertex(task, tasks, failed_rows), gate=gate)
        if not (asking := asks.get(task.id)):
            return plain
        plain = replace(plain, pool=pools.get(asking.model, 0))
        if plain.shape != "map" or plain.grouped:
            return plain
        needs = tuple(sorted(set(plain.inputs))) if asking.in_batches else plain.needs
        pack = 1 if isinstance(task, AgentTask) and task.files else asking.pack
        return replace(plain, pack=pack, batched=asking.in_batches, needs=needs)

    return tuple(map(vertex, plan.tasks))


def _vertex(task: Task, tasks: Mapping[str, Task], failed_rows: int) -> Vertex:
    needs = dependencies(task)
    if isinstance(task, RepeatEnd):
        return Vertex(task.id, "repeat", needs=task.depends_on)
    if isinstance(task, EarlierTask):
        return Vertex(
            task.id,
            task.type,
            shape="map" if is_map(task) else "single",
            target=f"run {task.run}",
            needs=tuple(sorted(needs)),
            continue_on_error=True,
            grouped=task.grouped,
        )
    if not isinstance(task, CallTask):
        target = task.workflow if isinstance(task, FrameworkTask) else None
        return Vertex(task.id, task.type, target=target, needs=tuple(sorted(needs)))

    source = mapped(task.for_each, tasks)
    others = (value for field, value in templated_fields(task) if field != "for_each")
    # Items flow in one by one, unless the task waits for the source or reads its whole result.
    if source and source not in referenced(*others).union(task.depends_on):
        needs.remove(source)
    reduces = isinstance(task, AgentTask) and task.reduce
    execution = task.execution
    return Vertex(
        task.id,
        task.type,
        shape="map" if is_map(task) else "tree" if reduces else "single",
        target=task.agent if isinstance(task, AgentTask) else task.tool,
        needs=tuple(sorted(needs)),
        source=source,
        delays=execution.retry.delays if execution.retry else (),
        continue_on_error=execution.continue_on_error,
        slots=execution.max_parallelism,
        min_success=execution.min_success or 0,
        grouped=is_map(task) and task.for_each is None,
        failed_rows=failed_rows if takes_input_rows(task.for_each, tasks) else 0,
    )

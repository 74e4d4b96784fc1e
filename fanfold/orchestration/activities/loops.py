"""The nodes that a `repeat` adds to its rounds' tasks: its gates, and its end."""

from functools import partial

from fanfold.codes import Code
from fanfold.errors import Failure
from fanfold.orchestration.activities.attempt import Attempt
from fanfold.orchestration.activities.context import RunContext
from fanfold.orchestration.records import Node
from fanfold.policy.plan import AgentTask, Gate, RepeatEnd
from fanfold.policy.references import lineage
from fanfold.wording import counted


async def pass_gate(current: Attempt, gate: Gate) -> Node:
    context = current.context
    if not gate.in_round:
        return current.completed([])
    if await _is_over(context, gate):
        return current.skipped()
    earlier, value = await context.fill(gate.id, "rounds", [gate.earlier, gate.value])
    return current.completed([*earlier, value])


async def _is_over(context: RunContext, gate: Gate) -> bool:
    if not gate.until:
        return gate.is_last
    try:
        return await context.satisfies(gate.id, "until", gate.until)
    except Failure as failure:
        # The plan tolerates that failure, and the next round may do better.
        if failure.code == Code.DEPENDENCY_FAILED:
            return False
        raise


async def end(current: Attempt, task: RepeatEnd) -> Node:
    context = current.context
    rounds = sum([await context.ending(gate) == "completed" for gate in task.depends_on[:-1]])
    if not rounds:
        return current.skipped()
    return current.completed(await context.fill(task.id, "values", list(task.values[:rounds])))


async def note(context: RunContext, task: AgentTask) -> str:
    """What a specialist is told of the loops before it that never met their condition."""
    if not context.loops:
        return ""
    told: str = await context.shared(("loops", task.id), partial(_note, context, task))
    return told


async def _note(context: RunContext, task: AgentTask) -> str:
    async def trace() -> dict[str, set[str]]:
        return lineage(context.tasks, {each.id for each in context.loops}, rows=True)

    behind = (await context.shared("loops", trace))[task.id]
    return "".join(
        [
            f"\n\nThe loop {loop.id} reached its limit of {counted(len(loop.values), 'round')} "
            "before it was done, so its result may be incomplete. Say so."
            for loop in context.loops
            if loop.id in behind and await context.ending(loop.depends_on[-1]) == "completed"
        ]
    )

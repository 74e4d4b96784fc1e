"""The part of a plan that a trial runs. It changes nothing, and waits for nothing needless."""

from fanfold.policy.owner import OwnerPolicy
from fanfold.policy.plan import (
    AgentTask,
    ApprovalTask,
    FrameworkTask,
    Plan,
    Task,
    ToolTask,
    WaitTask,
    is_map,
)
from fanfold.policy.references import dependencies, with_earlier, with_later


def may_act(task: Task, policy: OwnerPolicy) -> bool:
    """Whether the task is the app's own code, and is not declared to be read-only."""
    if isinstance(task, ToolTask):
        return not ((grant := policy.tools.get(task.tool)) and grant.read_only)
    return isinstance(task, FrameworkTask)


def tried(plan: Plan, policy: OwnerPolicy) -> Plan:
    """The plan up to where a tool might act, or a person would judge a sample."""

    def ids(*kinds: type[Task]) -> set[str]:
        return {task.id for task in plan.tasks if isinstance(task, kinds)}

    needs = {task.id: dependencies(task) for task in plan.tasks}
    sampled = with_later(ids(AgentTask) | {task.id for task in plan.tasks if is_map(task)}, needs)
    acting = {task.id for task in plan.tasks if may_act(task, policy)}
    cut = with_later(acting | (ids(ApprovalTask) & sampled), needs)
    idle = ids(WaitTask, ApprovalTask) - with_earlier(ids(AgentTask) - cut, needs)
    cut |= with_later(idle, needs)
    return Plan.model_construct(tasks=tuple(task for task in plan.tasks if task.id not in cut))


def in_the_way(plan: Plan, policy: OwnerPolicy) -> list[Task]:
    """The tasks that may act, and that come before a specialist."""
    needs = {task.id: dependencies(task) for task in plan.tasks}
    before = with_earlier({task.id for task in plan.tasks if isinstance(task, AgentTask)}, needs)
    return [task for task in plan.tasks if task.id in before and may_act(task, policy)]

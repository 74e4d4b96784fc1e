"""The part of a plan that a trial runs."""

from graphlib import TopologicalSorter

from fanfold.policy.plan import AgentTask, ApprovalTask, Plan, ToolTask
from fanfold.policy.references import dependencies


def tried(plan: Plan) -> Plan:
    """The plan up to where a tool would act on a specialist's answers, or a person judge them."""
    tasks = {task.id: task for task in plan.tasks}
    needs = {name: dependencies(task) for name, task in tasks.items()}
    answered, cut = set[str](), set[str]()
    for name in TopologicalSorter(needs).static_order():
        acts = isinstance(tasks[name], ToolTask | ApprovalTask)
        if needs[name] & cut or (acts and needs[name] & answered):
            cut.add(name)
        elif isinstance(tasks[name], AgentTask) or needs[name] & answered:
            answered.add(name)
    return Plan.model_construct(tasks=tuple(task for task in plan.tasks if task.id not in cut))

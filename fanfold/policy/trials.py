"""The part of a plan that a trial runs."""

from graphlib import TopologicalSorter

from fanfold.policy.plan import AgentTask, ApprovalTask, Plan, Task, ToolTask, is_map
from fanfold.policy.references import dependencies, referenced, templated_fields


def tried(plan: Plan) -> Plan:
    """The plan up to where a tool or a person would act on a specialist's answers or on a sample.

    They may act on a sample only where a specialist could not be tried otherwise.
    """
    tasks = {task.id: task for task in plan.tasks}
    acting = {name for name, task in tasks.items() if isinstance(task, ToolTask | ApprovalTask)}
    specialists = {name for name, task in tasks.items() if isinstance(task, AgentTask)}
    sampled = _with_later({name for name, task in tasks.items() if is_map(task)}, tasks)
    cut = _with_later(acting & _with_later(specialists, tasks), tasks)
    # A specialist that is cut needs nothing, so one cut may lead to another.
    while needless := (acting & sampled) - cut - _needed(specialists - cut, tasks):
        cut |= _with_later(needless, tasks)
    return Plan.model_construct(tasks=tuple(task for task in plan.tasks if task.id not in cut))


def _with_later(names: set[str], tasks: dict[str, Task]) -> set[str]:
    """These tasks, and all that depend on them."""
    needs, found = {name: dependencies(task) for name, task in tasks.items()}, set(names)
    for name in TopologicalSorter(needs).static_order():
        if needs[name] & found:
            found.add(name)
    return found


def _needed(names: set[str], tasks: dict[str, Task]) -> set[str]:
    """These tasks, the results that they read and the approvals that they wait for."""
    found, frontier = set(names), list(names)
    while frontier:
        task = tasks[frontier.pop()]
        new = referenced(*(value for _, value in templated_fields(task)))
        new |= {name for name in task.depends_on if isinstance(tasks[name], ApprovalTask)}
        frontier += new - found
        found |= new
    return found

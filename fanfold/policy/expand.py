"""From a plan as it was written to the plain tasks that run.

A run stores the written plan. Its graph, its activities and its forecast are all made from the
expanded one, so whatever can be spelt out here needs nothing of the scheduler or an engine.
"""

from collections.abc import Iterable, Mapping
from typing import NewType

from fanfold.policy.owner import ToolGrant
from fanfold.policy.plan import Plan, Task, ToolTask
from fanfold.policy.rounds import unroll

ExpandedPlan = NewType("ExpandedPlan", Plan)


def expand(plan: Plan, tools: Mapping[str, ToolGrant]) -> ExpandedPlan:
    tasks = tuple(each for task in unroll(plan).tasks for each in expand_task(task, tools))
    return ExpandedPlan(Plan.model_construct(tasks=tasks))


def expand_task(task: Task, tools: Mapping[str, ToolGrant]) -> Iterable[Task]:
    if isinstance(task, ToolTask) and task.tool in tools:
        return [_with_tool_policy(task, tools[task.tool])]
    return [task]


def _with_tool_policy(task: ToolTask, grant: ToolGrant) -> ToolTask:
    """A tool's author knows its timeout and what is safe to repeat better than a plan does."""
    chosen = {"timeout": grant.timeout, "retry": grant.retry}
    execution = task.execution.model_copy(update={key: v for key, v in chosen.items() if v})
    return task.model_copy(update={"execution": execution})

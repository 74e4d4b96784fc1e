"""The approvals of a run that got no yes, and the tasks that each of them stops."""

from collections import defaultdict

from fanfold.codes import Code
from fanfold.orchestration.progress import TaskProgress, shown
from fanfold.service.status.types import NotApproved

_CODES = (Code.APPROVAL_REFUSED, Code.APPROVAL_TIMEOUT)


def not_approved(tasks: list[TaskProgress]) -> list[NotApproved]:
    return [
        {"node_id": task.vertex.id, "code": fault.code, "stops": _after(task.vertex.id, tasks)}
        for task in tasks
        if task.state == "failed" and task.node and (fault := task.node.fault)
        if fault.code in _CODES
    ]


def _after(name: str, tasks: list[TaskProgress]) -> list[str]:
    # It needs Pydantic, which is slow to import.
    from fanfold.policy.references import reachable

    dependants = defaultdict(set)
    for task in tasks:
        for each in task.vertex.inputs:
            dependants[each].add(task.vertex.id)
    later = reachable(dependants[name], dependants.__getitem__)
    return [task.vertex.id for task in shown(tasks) if task.vertex.id in later]

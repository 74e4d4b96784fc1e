"""Where a task's references stand, and the dependencies that they imply."""

from collections.abc import Iterable, Iterator, Mapping, Set
from graphlib import TopologicalSorter
from typing import Any

from fanfold.policy.plan import (
    AgentTask,
    ApprovalTask,
    FrameworkTask,
    QueryTask,
    SplitTask,
    Task,
    ToolTask,
    WaitTask,
    is_map,
)
from fanfold.policy.templates import BUILT_IN, Template, whole


def templated_fields(task: Task) -> Iterator[tuple[str, Any]]:
    if not isinstance(task, ApprovalTask | FrameworkTask) and task.when:
        yield "when.ref", task.when.ref
    match task:
        case AgentTask():
            yield from {"for_each": task.for_each, "reduce": task.reduce, "task": task.task}.items()
            yield from {"each": task.each, "group_by": task.group_by}.items()
            if task.combine:
                yield "combine.task", task.combine.task
        case ToolTask():
            yield from {"for_each": task.for_each, "args": task.args}.items()
        case SplitTask() | QueryTask():
            yield "from", task.from_
        case ApprovalTask():
            yield "prompt", task.prompt
        case WaitTask() | FrameworkTask():
            pass


def referenced(*values: Any) -> set[str]:
    """The ids of the tasks that these values refer to."""
    return {reference.root for reference in Template(list(values)).references} - BUILT_IN


def dependencies(task: Task) -> set[str]:
    return referenced(*(value for _, value in templated_fields(task))) | set(task.depends_on)


def paths_into(name: str, tasks: Iterable[Task]) -> set[tuple[str, ...]]:
    """The parts of the named task's result that the tasks read."""
    fields = [value for task in tasks for _, value in templated_fields(task)]
    return {each.path for each in Template(fields).references if each.root == name}


def lineage(tasks: Mapping[str, Task], among: Set[str]) -> dict[str, set[str]]:
    """For each task, the ones `among` whose results go into its result, its own included."""
    # A condition decides whether a task runs, and adds nothing to its result.
    reads = {
        id: referenced(*(each for field, each in templated_fields(task) if field != "when.ref"))
        for id, task in tasks.items()
    }
    found: dict[str, set[str]] = {}
    for id in TopologicalSorter(reads).static_order():
        found[id] = ({id} if id in among else set()).union(*(found[each] for each in reads[id]))
    return found


def mapped(value: Any, tasks: Mapping[str, Task]) -> str | None:
    """The id of the map whose whole result `value` refers to, if it does."""
    reference = whole(value)
    source = tasks.get(reference.root) if reference and not reference.path else None
    return source.id if source and is_map(source) else None

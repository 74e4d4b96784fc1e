"""Where a task's references stand, and the dependencies that they imply."""

from collections.abc import Iterable, Iterator, Mapping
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


def upstream(value: Any, tasks: Mapping[str, Task]) -> set[str]:
    """The tasks whose results go into `value`, directly or through other tasks."""
    found = referenced(value)
    frontier = list(found)
    while frontier:
        fields = templated_fields(tasks[frontier.pop()])
        # A condition decides whether a task runs, and adds nothing to its result.
        new = referenced(*(each for field, each in fields if field != "when.ref")) - found
        found |= new
        frontier += new
    return found


def mapped(value: Any, tasks: Mapping[str, Task]) -> str | None:
    """The id of the map whose whole result `value` refers to, if it does."""
    reference = whole(value)
    source = tasks.get(reference.root) if reference and not reference.path else None
    return source.id if source and is_map(source) else None

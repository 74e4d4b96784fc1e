"""Where a task's references stand, and the dependencies that they imply."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Set
from graphlib import TopologicalSorter
from typing import Any

from fanfold.policy.plan import (
    SplitTask,
    Task,
    is_map,
)
from fanfold.policy.templates import BUILT_IN, Template, whole

INPUT = "input"


def templated_fields(task: Task) -> Iterator[tuple[str, Any]]:
    for path in task.templated:
        value: Any = task
        for name in path.split("."):
            value = value and getattr(value, "from_" if name == "from" else name)
        if value is not None:
            yield path, value


def roots(*values: Any) -> set[str]:
    """The ids of the tasks that these values refer to, and `INPUT` if they refer to that."""
    found = {reference.root for reference in Template(list(values)).references}
    return found - (BUILT_IN - {INPUT})


def referenced(*values: Any) -> set[str]:
    """The ids of the tasks that these values refer to."""
    return roots(*values) - {INPUT}


def dependencies(task: Task) -> set[str]:
    return referenced(*(value for _, value in templated_fields(task))) | set(task.depends_on)


def dependants(tasks: Collection[Task]) -> dict[str, list[Task]]:
    """For each task, those that wait directly for it."""
    found: dict[str, list[Task]] = {task.id: [] for task in tasks}
    for task in tasks:
        for name in dependencies(task):
            found[name].append(task)
    return found


def paths_into(name: str, tasks: Iterable[Task]) -> set[tuple[str, ...]]:
    """The parts of the named task's result that the tasks read."""
    fields = [value for task in tasks for _, value in templated_fields(task)]
    return {each.path for each in Template(fields).references if each.root == name}


def with_later(names: Set[str], needs: Mapping[str, Set[str]]) -> set[str]:
    """These tasks, and all that depend on them."""
    found = set(names)
    for name in TopologicalSorter(needs).static_order():
        if needs[name] & found:
            found.add(name)
    return found


def with_earlier(names: Set[str], needs: Mapping[str, Set[str]]) -> set[str]:
    """These tasks, and all that they depend on."""
    return reachable(names, needs.__getitem__)


def reachable(names: Set[str], step: Callable[[str], Set[str]]) -> set[str]:
    """These tasks, and all that any number of steps lead to."""
    found, frontier = set(names), list(names)
    while frontier:
        frontier += (new := step(frontier.pop()) - found)
        found |= new
    return found


def data_fields(task: Task, but: str | None = None) -> list[Any]:
    """The fields that go into its result. A condition and a key add nothing to that."""
    others = ("when.ref", "key", but)
    return [value for field, value in templated_fields(task) if field not in others]


def lineage(tasks: Mapping[str, Task], among: Set[str], *, rows: bool) -> dict[str, set[str]]:
    """For each task and the input, the ones `among` that go into it, itself included.

    Without `rows`, a map leaves out what it only takes row by row, since it has those rows itself.
    """
    reads = {INPUT: set[str]()} | {id: roots(*data_fields(task)) for id, task in tasks.items()}
    found: dict[str, set[str]] = {}
    for id in TopologicalSorter(reads).static_order():
        found[id], whole_reads = {id} if id in among else set(), reads[id]
        array = getattr(tasks.get(id), "for_each", None)
        if not rows and (source := row_source(array, tasks)):
            [root] = roots(array)
            found[id] |= found[root] - {source}
            whole_reads = roots(*data_fields(tasks[id], but="for_each"))
        found[id].update(*(found[each] for each in whole_reads))
    return found


def row_source(value: Any, tasks: Mapping[str, Task]) -> str | None:
    """The map whose rows a field gives, or `INPUT`. Rows that have failed there come with them."""
    return INPUT if takes_input_rows(value, tasks) else mapped(value, tasks)


def takes_input_rows(value: Any, tasks: Mapping[str, Task]) -> bool:
    """Whether a field is the input's rows, or their pieces. Its failed rows then go with it."""
    if not (reference := whole(value)) or reference.path:
        return False
    source = tasks.get(reference.root)
    if isinstance(source, SplitTask):
        return takes_input_rows(source.from_, tasks)
    return reference.root == INPUT


def mapped(value: Any, tasks: Mapping[str, Task]) -> str | None:
    """The id of the map whose whole result `value` refers to, if it does."""
    reference = whole(value)
    source = tasks.get(reference.root) if reference and not reference.path else None
    return source.id if source and is_map(source) else None

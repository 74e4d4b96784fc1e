"""Finds the approvals whose answers would not do what a person takes them to do."""

from collections.abc import Iterator
from functools import lru_cache

from fanfold.errors import Problem
from fanfold.policy.approvals import APPROVED, Approval, Dependants
from fanfold.policy.plan import ApprovalTask, Gate, RepeatEnd, Schema, Task, ToolTask
from fanfold.policy.references import dependants, dependencies, paths_into
from fanfold.policy.schema_parts import Parts, Path, TooManyParts
from fanfold.policy.templates import Reference, whole
from fanfold.values import decode, encode


def approval_problems(tasks: list[tuple[str, Task]]) -> Iterator[Problem]:
    """Each task comes with its path. All their references and schemas must be valid."""
    if not (approvals := [(path, task) for path, task in tasks if isinstance(task, ApprovalTask)]):
        return
    yield from _idle(tasks)
    waiting = dependants([task for _, task in tasks])
    verdicts = {Reference(task.id, (APPROVED,)) for _, task in approvals}
    for path, task in tasks:
        if isinstance(task, Gate) and task.until and whole(task.until.ref) in verdicts:
            message = (
                "a refused approval ends its loop, so this could never loop; give the approval a "
                "response_schema with a boolean of its own, such as `good`, and test that"
            )
            yield Problem("workflow_task_invalid", f"{path}.until", message)
    for path, task in approvals:
        yield from _schema(task, waiting, f"{path}.response_schema")


def _idle(tasks: list[tuple[str, Task]]) -> Iterator[Problem]:
    """Writing an approval above a tool does not make the tool wait for it."""
    # A gate waits for every task of its round, and guards none of them.
    own = {task.id: task for _, task in tasks if not isinstance(task, Gate | RepeatEnd)}
    needs = {name: dependencies(task) & own.keys() for name, task in own.items()}
    needed = set().union(*needs.values())
    final = {path: task for path, task in tasks if task.id in needs and task.id not in needed}
    # Only a tool that shares an input with the approval is refused: others may go ahead.
    tools = {n: task.id for task in final.values() if task.type == "tool" for n in needs[task.id]}
    for path, task in final.items():
        if isinstance(task, ApprovalTask) and (shared := needs[task.id] & tools.keys()):
            message = (
                f"no task waits for this approval, so {tools[min(shared)]!r} would run without "
                f"it; add {task.id!r} to the depends_on of the task that it guards"
            )
            yield Problem("workflow_approval_unused", path, message)


def _schema(task: ApprovalTask, waiting: Dependants, place: str) -> Iterator[Problem]:
    approval = Approval.of(task, waiting)
    if approval.form == "value":
        fault, way_out = "is not an object", "make it a field of an object"
        if Parts(approval.own_schema).kinds <= {"object"}:
            fault, way_out = "has an `approved` that is not a boolean", "rename that field"
        message = (
            f'{fault}, so an answer cannot say "approved": true; {way_out}, or give each task '
            f"that waits for {task.id!r}, and each later call, a `when` that reads the answer"
        )
        yield Problem("workflow_schema_invalid", place, message)
    elif approval.form != "boolean":
        yield from _unread_choices(task.id, approval.own_schema, waiting[task.id], place)


def _unread_choices(
    name: str, schema: Schema, waiting: list[Task], place: str
) -> Iterator[Problem]:
    try:
        offered = _choices(encode(schema))
    except TooManyParts:
        yield Problem("workflow_schema_invalid", place, "has too many parts; simplify it")
        return
    named = paths_into(name, waiting)
    read_by_tools = [paths_into(name, [task]) for task in waiting if isinstance(task, ToolTask)]
    for choice in offered:
        if not _is_read(choice, named, read_by_tools):
            message = (
                f"offers the choice {Reference(name, choice)}, and no task reads it, so the same "
                "would run whatever is chosen; name it in a `when` or in the task that needs it, "
                "or remove it, since every approval has a yes and a no already"
            )
            yield Problem("workflow_approval_choice_unread", place, message)


@lru_cache(maxsize=64)
def _choices(schema: bytes) -> list[Path]:
    """This is cached: a plan's tasks often share a schema, and searching one is slow."""
    parts = Parts(decode(schema))
    is_yes_or_no = parts.field(APPROVED).kinds == {"boolean"}
    return [path for path in parts.choices() if not (is_yes_or_no and path == (APPROVED,))]


def _is_read(choice: Path, named: set[Path], read_by_tools: list[set[Path]]) -> bool:
    """A task must name the choice, or each tool that waits must be given a value that holds it.

    Quoting the whole answer to a specialist does not count, because that holds no tool back.
    """
    if any(_begins(path, choice) for path in named):
        return True
    return bool(read_by_tools) and all(
        any(_begins(choice, path) for path in paths) for paths in read_by_tools
    )


def _begins(path: Path, start: Path) -> bool:
    return path[: len(start)] == start

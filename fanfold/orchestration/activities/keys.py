"""Idempotency keys that every run of a series computes alike, with no record of the others.

An item is known by what the plan takes from its row, and not by its position or by what a model
said about it. So its key outlasts added rows, and edits to a prompt or to a specialist.
"""

from collections import Counter
from functools import partial
from typing import Any

from fanfold.orchestration.activities import superseded
from fanfold.orchestration.activities.context import RunContext
from fanfold.orchestration.records import Node, task_of
from fanfold.policy.plan import CallTask
from fanfold.policy.references import data_fields, mapped
from fanfold.policy.templates import ABSENT, OF_AN_ITEM, Reference, Template
from fanfold.values import canonical, digest


async def of_call(context: RunContext, node: Node, place: str) -> str:
    """It is empty if the run's own key is to serve. `place` tells a task's other calls apart."""
    # What a resume has changed is a new effect, even if it comes out as something did before.
    if not (series := context.run.series) or await superseded.has_changed(context, node):
        return ""
    task = context.tasks[task_of(node.task)]
    subject = f"{place} {node.given}"
    if isinstance(task, CallTask) and task.for_each is not None:
        subjects = await context.shared(("subjects", task.id), partial(_subjects, context, task))
        subject = subjects[node.index]
    return digest(series.id, task.id, context.vertices[task.id].target or "", subject)


async def _subjects(context: RunContext, task: CallTask) -> list[str]:
    """A name for each item of a map. Equal items are still different calls, and are numbered."""
    head, paths, shared = task, set[tuple[str, ...]](), dict[str, Any]()
    while head.for_each is not None:
        source = mapped(head.for_each, context.tasks)
        for each in Template(data_fields(head, but="for_each")).references:
            if each.root not in OF_AN_ITEM:
                shared[str(each)] = await context.follow(each, {})
            elif each.root == "item" and (not source or each.path[:1] == ("source",)):
                paths.add(each.path[1:] if source else each.path)
        if not (source and isinstance(before := context.tasks[source], CallTask)):
            break
        head = before
    if head.key:
        paths = {each.path for each in Template(head.key).references}
    elif head.for_each is None or not paths:
        paths = {()}  # It is a group, or the plan takes nothing from the row itself.
    references = [Reference("item", path) for path in sorted(paths)]
    result, common = await context.map_result(task.id), digest(canonical(shared))
    subjects, seen = [], Counter[str]()
    for index in range(result.count):
        row = await result.sources.read(index)
        found = (each.find(row) for each in references)
        name = digest(common, canonical([None if v is ABSENT else v for v in found]))[:32]
        seen[name] += 1
        subjects.append(f"{name} {seen[name]}")
    return subjects

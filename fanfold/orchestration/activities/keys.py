"""Idempotency keys that every run of a series computes alike, with no record of the others.

An item is known by what the first run's plan takes from its row, and not by its position or by what
a model said about it. So its key outlasts added rows, and edits to a prompt or to a specialist.
"""

from collections import Counter
from functools import partial
from typing import Any

from fanfold.orchestration.activities import superseded
from fanfold.orchestration.activities.context import RunContext
from fanfold.orchestration.records import Node
from fanfold.policy.plan import CallTask, FrameworkTask, Plan
from fanfold.policy.rounds import unroll
from fanfold.policy.row_keys import chain_to, key_fields, read_fields, references_of
from fanfold.policy.templates import ABSENT, OF_AN_ITEM, Reference
from fanfold.values import as_text, canonical, digest


async def of_call(context: RunContext, node: Node, place: str) -> str:
    """It is empty if the run's own key is to serve. `place` tells a task's other calls apart."""
    # What a resume has changed is a new effect, even if it comes out as something did before.
    if not (series := context.run.series) or await superseded.has_changed(context, node):
        return ""
    task = context.tasks[node.id.task]
    if isinstance(task, FrameworkTask):  # It has no prompt or arguments, and takes the input.
        place = as_text(await context.value("input"))
    subject = f"{place} {node.input_hash}"
    if isinstance(task, CallTask) and task.for_each is not None:
        subjects = await context.shared(("subjects", task.id), partial(_subjects, context, task))
        subject = subjects[node.index]
    return digest(series.id, task.id, context.vertices[task.id].target or "", subject)


async def _subjects(context: RunContext, task: CallTask) -> list[str]:
    """A name for each item of a map. Equal items are still different calls, and are numbered."""
    chain, result = chain_to(task, context.tasks), await context.map_result(task.id)
    outside = (r for each in chain for r in references_of(each) if r.root not in OF_AN_ITEM)
    common = digest(canonical({str(each): await context.follow(each, {}) for each in outside}))
    fields = await _first_fields(context, task.id, await result.sources.read(0)) or _fields(chain)
    subjects, seen = [], Counter[str]()
    for index in range(result.count):
        row = await result.sources.read(index)
        found = (each.find(row) for each in fields)
        name = digest(common, canonical([None if v is ABSENT else v for v in found]))[:32]
        seen[name] += 1
        subjects.append(f"{name} {seen[name]}")
    return subjects


async def _first_fields(context: RunContext, name: str, row: Any) -> list[Reference]:
    """The fields that named a row in the series' first run, unless the rows no longer have them."""
    assert context.run.series
    if not (body := await context.store.documents.get(context.run.series.id, "plan")):
        return []
    tasks = {task.id: task for task in unroll(Plan.model_validate_json(body)).tasks}
    first = tasks.get(name)
    fields = _fields(chain_to(first, tasks)) if isinstance(first, CallTask) else []
    return fields if any(each.find(row) is not ABSENT for each in fields) else []


def _fields(chain: list[CallTask]) -> list[Reference]:
    return key_fields(chain) or read_fields(chain)

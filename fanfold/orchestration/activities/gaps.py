"""What a specialist is told is missing, so that it does not pass off a part as the whole."""

from collections import defaultdict
from functools import partial
from typing import Any

from fanfold.codes import UNQUOTABLE
from fanfold.orchestration.activities.collections import MapResult
from fanfold.orchestration.activities.context import RunContext
from fanfold.orchestration.records import Node, Vertex
from fanfold.policy.plan import AgentTask
from fanfold.policy.references import mapped, referenced, upstream
from fanfold.policy.templates import ABSENT, Template
from fanfold.values import canonical

NAMED = 40
NUMBERED = 400
_WHOLE = b""
"""The key of a note that is not one group's own."""


async def note(context: RunContext, task: AgentTask, group: Any = ABSENT) -> str:
    """On all that failed on the way to the task, or to one of its groups. Empty if nothing did."""
    notes: dict[bytes, str] = await context.shared(
        ("gaps", task.id), partial(_notes, context, task)
    )
    return (notes.get(canonical(group), "") if group is not ABSENT else "") + notes[_WHOLE]


async def why_empty(context: RunContext, task: AgentTask) -> str:
    reasons = []
    for vertex in _behind(context, task.reduce):
        if not (node := await context.node(vertex.id)) or node.state == "skipped":
            reasons.append(f"{vertex.id} was skipped, because its condition did not hold")
        elif node.width == 0 or node.result == b"[]":
            reasons.append(f"{vertex.id} {'had no items' if node.width == 0 else 'gave no rows'}")
        elif node.width:
            skipped = (await context.map_result(vertex.id)).items(
                range(node.width), state="skipped"
            )
            if count := sum([1 async for _ in skipped]):
                reasons.append(
                    f"{count:,} of the {node.width:,} items of {vertex.id} were skipped, because "
                    "a condition did not hold"
                )
    why = "; ".join(reasons) or "the array is empty"
    return f"\n\nThere are no items: {why}. Say so, and conclude nothing about their content."


def _behind(context: RunContext, *fields: Any) -> list[Vertex]:
    """The tasks whose results went into these fields."""
    names = upstream(list(fields), context.tasks)
    return [vertex for vertex in context.graph if vertex.id in names]


async def _notes(context: RunContext, task: AgentTask) -> dict[bytes, str]:
    behind = _behind(context, task.reduce, task.each, task.group_by, task.task)
    # A map has the failures of the one that it follows, and a prompt shows those of what it holds.
    told = {vertex.source for vertex in behind} | referenced(task.task)
    own = mapped(task.reduce, context.tasks)
    notes: dict[bytes, str] = defaultdict(str, {_WHOLE: ""})
    for vertex in sorted(behind, key=lambda each: each.id != own):
        if vertex.id in told and vertex.id != own:
            continue
        if vertex.shape != "map":
            if (node := await context.node(vertex.id)) and node.fault:
                notes[_WHOLE] += f"\n\nThe task {node.id} failed ({node.fault.code}). Say so."
            continue
        result = await context.map_result(vertex.id)
        gaps = defaultdict(list)
        async for node in result.missing():
            gaps[await _group_of(task, result, node) if vertex.id == own else _WHOLE].append(node)
        for key, failed in gaps.items():
            of = f"of {result.count:,} {'groups' if vertex.grouped else 'items'}"
            if key != _WHOLE:
                heading = "of this group's items failed and are missing"
            elif vertex.id == own and not task.group_by:
                heading = f"{of} failed and are missing"
            else:
                heading = f"{of} failed in {vertex.id}, and may be missing"
            # A task in between may be there to keep the items' text from the specialist.
            lines = await _list(context, failed, quote=vertex.id == own)
            notes[key] += "\n".join([f"\n\n{len(failed):,} {heading} above. Say so.", *lines])
    return notes


async def _group_of(task: AgentTask, result: MapResult, failed: Node) -> bytes:
    """A failed item's group is known if `group_by` reads only what the item began as."""
    group_by = Template(task.group_by)
    heads = {(each.root, *each.path[:1]) for each in group_by.references}
    if not heads or heads - {("item", "source"), ("item", "group")}:
        return _WHOLE
    entry = await result.entry(failed.index or 0, None, sources=True)
    found = {each: each.find(entry) for each in group_by.references}
    return canonical(group_by.fill({k: None if v is ABSENT else v for k, v in found.items()}))


async def _list(context: RunContext, failed: list[Node], *, quote: bool) -> list[str]:
    lines = []
    for node in failed[:NAMED]:
        item = f": {node.item!r}" if quote and await _may_quote(context, node) else ""
        lines.append(f"- {node.id} ({node.fault and node.fault.code}){item}")
    if numbered := [str(node.index) for node in failed[NAMED:NUMBERED]]:
        rest = f", and {len(failed) - NUMBERED:,} more" if len(failed) > NUMBERED else ""
        lines.append(f"- also the items at {', '.join(numbered)}{rest}")
    return lines


async def _may_quote(context: RunContext, node: Node) -> bool:
    """The failure that counts is the item's first, in whichever map of its chain that was."""
    while source := context.vertices[node.task].source:
        if not ((before := await context.node(source, node.index)) and before.fault):
            break
        node = before
    return bool(node.fault and node.fault.code not in UNQUOTABLE)

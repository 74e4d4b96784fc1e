"""What a specialist is told is missing, so that it does not pass off a part as the whole."""

from collections import defaultdict
from functools import partial
from typing import Any

from fanfold.codes import UNQUOTABLE
from fanfold.orchestration.activities.collections import MapResult, preview
from fanfold.orchestration.activities.context import RunContext
from fanfold.orchestration.activities.reduce_items import group_of, groups_by_source
from fanfold.orchestration.records import Node, Vertex, chain_head
from fanfold.policy.plan import AgentTask
from fanfold.policy.references import lineage, mapped, referenced, templated_fields
from fanfold.policy.templates import ABSENT, Reference, Template
from fanfold.values import key_of

NAMED = 40
NUMBERED = 400
_WHOLE = b""
"""The key of a note that is not one group's own."""


async def note(context: RunContext, task: AgentTask, group: Any = ABSENT) -> str:
    """The note on what failed on the way to the task or to one group. It may be empty."""
    notes: dict[bytes, str] = await context.shared(
        ("gaps", task.id), partial(_notes, context, task)
    )
    return (notes.get(key_of(group), "") if group is not ABSENT else "") + notes[_WHOLE]


async def why_empty(context: RunContext, task: AgentTask) -> str:
    reasons = []
    for vertex in await _behind(context, task.reduce, every=True):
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
            else:
                reasons.append(f"{vertex.id} went through {node.width:,} items")
    why = "; ".join(reasons) or "the array is empty"
    return f"\n\nThere are no items: {why}. Say so, and invent none."


async def _behind(context: RunContext, *fields: Any, every: bool = False) -> list[Vertex]:
    """The tasks whose results went into these fields: all, or those that can leave a gap."""

    async def trace() -> dict[str, set[str]]:
        among = (v for v in context.graph if every or v.shape == "map" or v.continue_on_error)
        return lineage(context.tasks, {vertex.id for vertex in among})

    # It is traced once for the run, or each link of a chain would walk all those before it.
    lineages = await context.shared(("lineage", str(every)), trace)
    names = {name for each in referenced(*fields) for name in lineages[each]}
    return [vertex for vertex in context.graph if vertex.id in names] if names else []


async def _notes(context: RunContext, task: AgentTask) -> dict[bytes, str]:
    behind = await _behind(context, task.reduce, task.each, task.group_by, task.task)
    # A map has the failures of the one that it follows, and a prompt shows those of what it holds.
    shown = {each.root for each in Template(task.task).references if not each.path}
    told = {vertex.source for vertex in behind} | shown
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
            key = _WHOLE
            if vertex.id == own and groups_by_source(task):
                entry = await result.entry(node.index or 0, None, sources=True)
                key = key_of(group_of(Template(task.group_by), entry))
            gaps[key].append(node)
        for key, failed in gaps.items():
            of = f"of {result.count:,} {'groups' if vertex.grouped else 'items'}"
            if key != _WHOLE:
                heading = "of this group's items failed and are missing"
            elif vertex.id == own and not task.group_by:
                heading = f"{of} failed and are missing"
            else:
                heading = f"{of} failed in {vertex.id}, and may be missing"
            # A task in between may be there to keep the items' text from the specialist.
            lines = await _list(context, task, failed, result if vertex.id == own else None)
            notes[key] += "\n".join([f"\n\n{len(failed):,} {heading} above. Say so.", *lines])
    return notes


async def _list(
    context: RunContext, task: AgentTask, failed: list[Node], quoted: MapResult | None
) -> list[str]:
    lines = []
    for node in failed[:NAMED]:
        line = f"- {node.id} ({node.fault and node.fault.code})"
        if quoted and await _may_quote(context, node):
            source = await quoted.sources.read(node.index or 0)
            if (named := _named_parts(context, task, quoted.task, source)) != {}:
                line += f": {preview(named)!r}"
        lines.append(line)
    if numbered := [str(node.index) for node in failed[NAMED:NUMBERED]]:
        rest = f", and {len(failed) - NUMBERED:,} more" if len(failed) > NUMBERED else ""
        lines.append(f"- also the items at {', '.join(numbered)}{rest}")
    return lines


def _named_parts(context: RunContext, task: AgentTask, map: str, source: Any) -> Any:
    """The fields of an item's source that the reduce or the chain's first map names."""
    head = chain_head(context.vertices, map)
    if context.vertices[head].grouped:
        return source
    own = Template([task.each, task.group_by]).references
    first = Template([value for _, value in templated_fields(context.tasks[head])]).references
    paths = [each.path[1:] for each in own if each.root == "item" and each.path[:1] == ("source",)]
    paths += (each.path for each in first if each.root == "item")
    if () in paths:
        return source
    found = {".".join(path): Reference("item", path).find(source) for path in paths}
    return {name: value for name, value in found.items() if value is not ABSENT}


async def _may_quote(context: RunContext, node: Node) -> bool:
    """The failure that counts is the item's first, in whichever map of its chain that was."""
    while source := context.vertices[node.task].source:
        if not ((before := await context.node(source, node.index)) and before.fault):
            break
        node = before
    return bool(node.fault and node.fault.code not in UNQUOTABLE)

"""What a specialist is told is missing, so that it does not pass off a part as the whole."""

from collections import defaultdict
from functools import partial
from typing import Any

from fanfold.codes import UNQUOTABLE, Code
from fanfold.inputs import FailedRow
from fanfold.orchestration.activities.collections import preview
from fanfold.orchestration.activities.context import RunContext
from fanfold.orchestration.activities.gaps import WHOLE, Gap
from fanfold.orchestration.node_id import NodeId
from fanfold.orchestration.records import Node, chain_head
from fanfold.policy.plan import AgentTask
from fanfold.policy.references import INPUT, lineage, referenced, templated_fields
from fanfold.policy.templates import ABSENT, Reference, Template
from fanfold.values import key_of

NAMED = 40
NUMBERED = 400


async def note(context: RunContext, task: AgentTask, group: Any = ABSENT) -> str:
    """The note on what failed on the way to the task or to one group. It may be empty."""
    notes: dict[bytes, str] = await context.shared(
        ("gaps", task.id), partial(_notes, context, task)
    )
    return (notes.get(key_of(group), "") if group is not ABSENT else "") + notes[WHOLE]


async def why_empty(context: RunContext, task: AgentTask) -> str:
    async def trace() -> dict[str, set[str]]:
        return lineage(context.tasks, context.tasks.keys(), rows=True)

    lineages, reasons = await context.shared("lineages", trace), []
    behind = {name for each in referenced(task.reduce) for name in lineages[each]}
    for vertex in (each for each in context.graph if each.id in behind and not each.is_of_a_loop):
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


async def _notes(context: RunContext, task: AgentTask) -> dict[bytes, str]:
    # A prompt that holds a task's whole result shows its failures itself.
    shown = {each.root for each in Template(task.task).references if not each.path} - {INPUT}
    notes: dict[bytes, str] = defaultdict(str, {WHOLE: ""})
    for gap in await context.gaps.behind(task):
        if gap.own or gap.origin not in shown:
            notes[gap.group] += "\n\n" + "\n".join(await _lines(context, task, gap))
    return notes


async def _lines(context: RunContext, task: AgentTask, gap: Gap) -> list[str]:
    vertex, failed = context.vertices.get(gap.origin), gap.failed
    if not failed:
        return ["Something failed on the way to the items above, and may be missing. Say so."]
    if vertex and vertex.shape != "map":
        return [f"The task {vertex.id} failed ({_code(failed[0])}). Say so."]
    of = "item" if len(failed) == 1 else "items"  # Named inputs have no one length.
    if vertex:
        total = (await context.map_result(vertex.id)).count
        of = f"of {total:,} {'groups' if vertex.grouped else 'items'}"
    elif isinstance(rows := await context.value(INPUT), list):
        of = f"of {len(rows) + len(context.gaps.omissions.failed):,} items"
    if gap.group != WHOLE:
        heading = "of this group's items failed and are missing"
    elif gap.own and not task.group_by:
        heading = f"{of} failed and are missing"
    else:
        heading = f"{of} failed in {gap.origin}, and may be missing"
    lines = [f"{len(failed):,} {heading} above. Say so."]
    for each in failed[:NAMED]:
        line = f"- {NodeId(gap.origin, each.index)} ({_code(each)})"
        # A task in between may be there to keep the items' text from the specialist.
        named = await _named_parts(context, task, each) if gap.own else {}
        lines.append(line if named == {} else f"{line}: {preview(named)!r}")
    if numbered := [str(each.index) for each in failed[NAMED:NUMBERED]]:
        rest = f", and {len(failed) - NUMBERED:,} more" if len(failed) > NUMBERED else ""
        lines.append(f"- also the items at {', '.join(numbered)}{rest}")
    return lines


def _code(failed: Node | FailedRow) -> str | None:
    if isinstance(failed, FailedRow):
        return failed.code
    return failed.fault.code if failed.fault else None


async def _named_parts(context: RunContext, task: AgentTask, failed: Node | FailedRow) -> Any:
    """The fields of a failed item that the reduce or the chain's first map names."""
    own = [r.path for r in Template([task.each, task.group_by]).references if r.root == "item"]
    if isinstance(failed, FailedRow):
        # Without its pages, a document that lacks only some would seem to be missing whole.
        pages = [("pages",)] if failed.code == Code.FILE_UNREADABLE else []
        named = _parts(failed.source, [*own, *pages] if task.each else [()])
        return {} if failed.code in UNQUOTABLE else named
    if not await _may_quote(context, failed):
        return {}
    source = await (await context.map_result(failed.task)).sources.read(failed.index or 0)
    head = chain_head(context.vertices, failed.task)
    if context.vertices[head].grouped:
        return source
    first = Template([v for field, v in templated_fields(context.tasks[head]) if field != "key"])
    paths = [path[1:] for path in own if path[:1] == ("source",)]
    return _parts(source, paths + [each.path for each in first.references if each.root == "item"])


def _parts(source: Any, paths: list[tuple[str, ...]]) -> Any:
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

"""A reduce's activities: packing a level into batches, and making one call over a batch."""

from collections.abc import AsyncIterator
from functools import partial
from typing import Any

from fanfold.codes import Code
from fanfold.errors import Failure
from fanfold.orchestration import validity
from fanfold.orchestration.activities.attempt import Attempt, attempt
from fanfold.orchestration.activities.collections import value_of
from fanfold.orchestration.activities.context import RunContext
from fanfold.orchestration.records import Node
from fanfold.orchestration.scheduler.commands import Pack, Reduce
from fanfold.orchestration.scheduler.outcomes import Outcome, Packed, Span, Split
from fanfold.orchestration.stores.protocols import lost
from fanfold.policy.plan import AgentTask, Combine
from fanfold.policy.references import mapped
from fanfold.specialists.models.providers import DEFAULT_MODEL
from fanfold.specialists.models.refusals import NoRoom
from fanfold.values import as_text, encode

MISSING_NAMED = 40
MISSING_NUMBERED = 400
VERSION_1_DEFAULT_MODEL = "gpt-4o-mini"


def level_of(task: str, level: int) -> str:
    """What a level's nodes are stored under. No task's id has a dot."""
    return f"{task}.{level}"


def reducer(task: AgentTask, level: int) -> AgentTask | Combine:
    return task.combine if task.combine and level > 1 else task


async def part(context: RunContext, task: str, level: int, start: int) -> Node:
    """The call at `level` whose batch begins at `start`."""
    if not (node := await context.node(level_of(task, level), start)):
        raise lost(context.run.id, f"a part of {task}")
    return node


def _document(task: str, level: int, digest: str, first: int) -> str:
    return f"batches/{level_of(task, level)}/{digest}/{first}"


async def pack(context: RunContext, task: AgentTask, job: Pack) -> Outcome:
    async def work(current: Attempt) -> Node:
        if not await context.holds(task.id, task.when):
            return current.skipped()
        current.outcome = await _pack(context, task, job)
        return current.node.but(started=(current.earlier or current.node).started)

    stored, node = await context.begin(task.id, None, job.digest)
    return await attempt(context, stored, node, work)


async def _pack(context: RunContext, task: AgentTask, job: Pack) -> Packed:
    windows = [context.window(reducer(task, level).agent) for level in (1, job.level)]
    digest = await _digest(context, job, windows)
    budget = windows[-1][1]
    # Stored calls are found by where their batch starts, so under one digest the room must never
    # change. It allows only for the note on the reduce's own map, as format version 1 did.
    note = await _note_on_missing(context, task, own_map_only=True)
    frame = await _prompt(context, task, job.level, []) + note
    # The budget is an estimate. If the task's own text fills it, the provider says what fits.
    room = max(budget - len(frame.encode()), budget // 4)

    batches: list[Span] = []
    lines: list[str] = []

    async def flush() -> None:
        first = batches[-1][1] if batches else 0
        await context.put_document(_document(task.id, job.level, digest, first), encode(lines))
        batches.append((first, first + len(lines)))
        lines.clear()

    used = 0
    async for value in _values(context, task, job):
        line = encode(value).decode() if isinstance(value, str) else as_text(value)
        size = len(line.encode()) + 2
        if lines and used + size > room:
            await flush()
            used = 0
        lines.append(line)
        used += size
    await flush()
    return Packed(tuple(batches), digest)


async def _digest(context: RunContext, job: Pack, windows: list[tuple[str, int]]) -> str:
    """A level that was packed for an earlier default model keeps its digest, and its calls."""
    today, former = (
        validity.batch_digest(job.digest, (f"{names.get(m, m)} {size}" for m, size in windows))
        for names in ({}, {DEFAULT_MODEL: VERSION_1_DEFAULT_MODEL})
    )
    if former == today:
        return today
    packed = _document(job.task, job.level, former, 0)
    return former if await context.store.documents.get(context.run.id, packed) else today


async def _values(context: RunContext, task: AgentTask, job: Pack) -> AsyncIterator[Any]:
    """A level's items, in source order."""
    if job.level > 1:
        # Parts are read by name, since a level may also hold the calls of an earlier packing.
        for start in job.parts:
            yield _lean(value_of(await part(context, task.id, job.level - 1, start)))
        return
    source = mapped(task.reduce, context.tasks)
    answers = source and isinstance(context.tasks[source], AgentTask)
    async for value in (await context.collection(task.id, "reduce", task.reduce)).values():
        yield value | {"result": _lean(value["result"])} if answers else value


def _lean(envelope: dict[str, object]) -> dict[str, object]:
    """An answer with `data` has the same again as `text`, which would double its price."""
    return {key: v for key, v in envelope.items() if key != "text" or "data" not in envelope}


async def _prompt(context: RunContext, task: AgentTask, level: int, lines: list[str]) -> str:
    step = reducer(task, level)
    items = "[\n" + ",\n".join(lines) + "\n]"
    prompt: str = await context.fill(task.id, type(step).__name__, step.task, items=items)
    if level > 1 and not task.combine:
        prompt += "\n\nEach item above is your own answer for one part of the whole. Merge them."
    return prompt


async def _note_on_missing(
    context: RunContext, task: AgentTask, *, own_map_only: bool = False
) -> str:
    """What the last call is told, so that it does not pass off a part as the whole."""
    own, note, listed = mapped(task.reduce, context.tasks), "", 0
    for result in sorted(await context.maps_behind(task.reduce), key=lambda each: each.task != own):
        if own_map_only and result.task != own:
            break
        count, named, numbered = 0, [], []
        async for node in result.missing():
            count, listed = count + 1, listed + 1
            if listed <= MISSING_NAMED:
                # A task in between may be there to keep the items' text from the reducer.
                item = f": {node.item!r}" if result.task == own else ""
                named.append(f"- {node.id} ({node.fault and node.fault.code}){item}")
            elif listed <= MISSING_NUMBERED:
                numbered.append(str(node.index))
        if numbered:
            more = count - len(named) - len(numbered)
            rest = f", and {more:,} more" if more else ""
            named.append(f"- also the items at {', '.join(numbered)}{rest}")
        if count:
            fate = (
                "and are missing" if result.task == own else f"in {result.task}, and may be missing"
            )
            heading = f"\n\n{count:,} of {result.count:,} items failed {fate} above. Say so."
            note += "\n".join([heading, *named])
    return note


async def reduce(context: RunContext, task: AgentTask, job: Reduce) -> Outcome:
    width = job.stop - job.start
    stored, node = await context.begin(level_of(task.id, job.level), job.start, job.digest)
    if validity.was_split(stored, job.digest, width):
        return Split()
    node = node.but(attempt=job.attempt, width=width)
    return await attempt(context, stored, node, partial(_call, task, job), blame=task.id)


async def _call(task: AgentTask, job: Reduce, current: Attempt) -> Node:
    context = current.context
    lines = await context.document(_document(task.id, job.level, job.digest, job.first))
    lines = lines[job.start - job.first : job.stop - job.first]
    prompt = await _prompt(context, task, job.level, lines)
    if job.final:
        prompt += await _note_on_missing(context, task)
    try:
        return await current.ask(task, reducer(task, job.level).agent, prompt)
    except Failure as failure:
        too_long = failure.code == Code.INPUT_TOO_LONG
        if len(lines) > 1 and (too_long or isinstance(failure, NoRoom)):
            return current.node.but(state="pending", width=len(lines) // 2)
        if not too_long:
            raise
        message = (
            f"item {job.start} of level {job.level} is too long for the model even alone; "
            "shorten the items or the task, or use a model with a larger window"
        )
        raise Failure(Code.REDUCE_TOO_LARGE, message) from failure

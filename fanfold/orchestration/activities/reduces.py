"""A reduce's activities: packing a level into batches, and making one call over a batch."""

from collections.abc import AsyncIterator
from functools import partial

from fanfold.codes import Code
from fanfold.errors import Failure
from fanfold.orchestration.activities.attempt import Attempt, attempt, fresh
from fanfold.orchestration.activities.calls import Calls
from fanfold.orchestration.activities.collections import entry_of, value_of
from fanfold.orchestration.activities.context import Epoch, lost
from fanfold.orchestration.activities.maps import array_of
from fanfold.orchestration.records import Node
from fanfold.orchestration.scheduler.commands import Batch, Outcome, Reduce
from fanfold.orchestration.stores.protocols import scan
from fanfold.policy.plan import AgentTask, Combine
from fanfold.policy.references import mapped
from fanfold.specialists.models.refusals import NoRoom
from fanfold.values import as_text, digest, encode

MISSING_NAMED = 40
MISSING_NUMBERED = 400


def level_of(task: str, level: int) -> str:
    """What a level's nodes are stored under. No task's id has a dot."""
    return f"{task}.{level}"


def reducer(task: AgentTask, level: int) -> AgentTask | Combine:
    return task.combine if task.combine and level > 1 else task


def _document(task: str, level: int, digest: str, first: int) -> str:
    return f"batches/{level_of(task, level)}/{digest}/{first}"


async def batch(epoch: Epoch, calls: Calls, task: AgentTask, job: Batch) -> Outcome:
    packed: Outcome | None = None

    async def pack(current: Attempt) -> Node:
        nonlocal packed
        if not await epoch.holds(task.id, task.when):
            return current.skipped()
        packed = await _pack(epoch, calls, task, job)
        return current.node.but(started=(current.earlier or current.node).started)

    stored = await epoch.store.node(epoch.run.id, task.id)
    outcome = await attempt(epoch, stored, fresh(epoch, stored, task.id, None, job.digest), pack)
    return packed or outcome


async def _pack(epoch: Epoch, calls: Calls, task: AgentTask, job: Batch) -> Outcome:
    slugs = [reducer(task, level).agent for level in (1, job.level)]
    for slug in slugs:
        calls.authorize(epoch.run.agent, slug)
    frame = await _prompt(epoch, task, job.level, []) + await _missing(epoch, task)
    budget = calls.runner.input_budget(slugs[-1])
    # The budget is an estimate. If the task's own text fills it, the provider says what fits.
    room = max(budget - len(frame.encode()), budget // 4)
    # Another model or window packs and splits differently, so its calls are other calls.
    name = digest(job.digest, *(_window(calls, slug) for slug in slugs))[:16]

    spans: list[tuple[int, int]] = []
    lines: list[str] = []

    async def flush() -> None:
        first = spans[-1][1] if spans else 0
        document = _document(task.id, job.level, name, first)
        await epoch.store.put_document(epoch.run.id, document, encode(lines))
        spans.append((first, first + len(lines)))
        lines.clear()

    used = 0
    async for value in _values(epoch, task, job):
        line = _line(value)
        size = len(line.encode()) + 2
        if lines and used + size > room:
            await flush()
            used = 0
        lines.append(line)
        used += size
    await flush()
    return Outcome("opened", spans=tuple(spans), digest=name)


def _window(calls: Calls, slug: str) -> str:
    return f"{calls.catalog.agents[slug].model.name} {calls.runner.input_budget(slug)}"


def _line(value: object) -> str:
    return encode(value).decode() if isinstance(value, str) else as_text(value)


async def _values(epoch: Epoch, task: AgentTask, job: Batch) -> AsyncIterator[object]:
    """A level's items in source order, read a page at a time."""
    store, run = epoch.store, epoch.run.id
    if job.level > 1:
        # By name, since a level may also hold the calls of an earlier, different packing.
        for start in job.parts:
            if not (part := await store.node(run, level_of(task.id, job.level - 1), start)):
                raise lost(run, f"a part of {task.id}")
            yield _lean(value_of(part))
    elif source := await _source(epoch, task):
        asked = epoch.vertices[source.task].type == "sub_agent"
        async for node in scan(
            store, run, source.task, 0, source.width or 0, state="completed", results=True
        ):
            entry = entry_of(node)
            yield entry | {"result": _lean(entry["result"])} if asked else entry
    else:
        for value in await array_of(epoch, task.id, "reduce", task.reduce):
            yield value


def _lean(envelope: dict[str, object]) -> dict[str, object]:
    """Beside `data`, `text` says the same again, at the same price."""
    return {key: v for key, v in envelope.items() if key != "text" or "data" not in envelope}


async def _source(epoch: Epoch, task: AgentTask) -> Node | None:
    source = mapped(task.reduce, epoch.tasks)
    return await epoch.store.node(epoch.run.id, source) if source else None


async def _prompt(epoch: Epoch, task: AgentTask, level: int, lines: list[str]) -> str:
    step = reducer(task, level)
    items = "[\n" + ",\n".join(lines) + "\n]"
    prompt: str = await epoch.fill(task.id, type(step).__name__, step.task, items=items)
    if level > 1 and not task.combine:
        prompt += "\n\nEach item above is your own answer for one part of the whole. Merge them."
    return prompt


async def _missing(epoch: Epoch, task: AgentTask) -> str:
    """What the last call is told, so that it does not pass off a part as the whole."""
    if not (source := await _source(epoch, task)):
        return ""
    count, named, numbered = 0, [], []
    failed = scan(epoch.store, epoch.run.id, source.task, 0, source.width or 0, state="failed")
    async for node in failed:
        count += 1
        if count <= MISSING_NAMED:
            named.append(f"- {node.id} ({node.fault and node.fault.code}): {node.item!r}")
        elif count <= MISSING_NUMBERED:
            numbered.append(str(node.index))
    if numbered:
        rest = f", and {count - MISSING_NUMBERED:,} more" if count > MISSING_NUMBERED else ""
        named.append(f"- also the items at {', '.join(numbered)}{rest}")
    heading = f"\n\n{count:,} of {source.width:,} items failed and are missing above. Say so.\n"
    return heading + "\n".join(named) if count else ""


async def reduce(epoch: Epoch, calls: Calls, task: AgentTask, job: Reduce) -> Outcome:
    name, width = level_of(task.id, job.level), job.stop - job.start
    stored = await epoch.store.node(epoch.run.id, name, job.start)
    # A batch that was too long gave its place to its first half.
    if stored and stored.digest == job.digest and (stored.width or 0) < width:
        return Outcome("split")
    node = fresh(epoch, stored, name, job.start, job.digest, job.attempt).but(width=width)
    return await attempt(epoch, stored, node, partial(_call, calls, task, job), blame=task.id)


async def _call(calls: Calls, task: AgentTask, job: Reduce, current: Attempt) -> Node:
    epoch = current.epoch
    lines = await epoch.document(_document(task.id, job.level, job.digest, job.first))
    lines = lines[job.start - job.first : job.stop - job.first]
    prompt = await _prompt(epoch, task, job.level, lines)
    if job.final:
        prompt += await _missing(epoch, task)
    try:
        return await calls.ask(current, task, reducer(task, job.level).agent, prompt)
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

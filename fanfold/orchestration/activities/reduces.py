"""A reduce's activities: cutting a level into chunks, and making one call over a chunk."""

from collections.abc import AsyncIterator
from dataclasses import dataclass, replace
from functools import partial

from fanfold.codes import Code
from fanfold.envelopes import answer_of
from fanfold.errors import Failure
from fanfold.orchestration import validity
from fanfold.orchestration.activities import (
    asking,
    chunking,
    gap_notes,
    loops,
    reduce_items,
    sampling,
    superseded,
)
from fanfold.orchestration.activities.attempt import Attempt, attempt
from fanfold.orchestration.activities.collections import preview, value_of
from fanfold.orchestration.activities.context import RunContext
from fanfold.orchestration.activities.reduce_items import Group
from fanfold.orchestration.node_id import NodeId
from fanfold.orchestration.records import Node
from fanfold.orchestration.scheduler.commands import Chunk, Reduce
from fanfold.orchestration.scheduler.outcomes import Chunked, Outcome, Span, Split
from fanfold.orchestration.stores.protocols import lost, read_document
from fanfold.policy.plan import AgentTask, Combine
from fanfold.policy.templates import ABSENT, GROUP
from fanfold.specialists.models.provider_errors import NoRoom
from fanfold.specialists.models.providers import DEFAULT_MODEL
from fanfold.specialists.prompt import Prompt
from fanfold.values import as_text, decode, encode

VERSION_1_DEFAULT_MODEL = "gpt-4o-mini"
_UNGROUPED = Group(ABSENT, 0, [])


def reducer(task: AgentTask, level: int) -> AgentTask | Combine:
    return task.combine if task.combine and level > 1 else task


async def part(context: RunContext, task: str, level: int, start: int) -> Node:
    """The call at `level` whose chunk begins at `start`."""
    if not (node := await context.node(NodeId(task, level=level).stored_under, start)):
        raise lost(context.run.id, f"a part of {task}")
    return node


@dataclass(frozen=True)
class _Level:
    """One level of one tree."""

    context: RunContext
    task: AgentTask
    number: int
    group: Group

    @classmethod
    async def of(cls, context: RunContext, task: AgentTask, job: Chunk | Reduce) -> "_Level":
        if job.group is None:
            return cls(context, task, job.level, _UNGROUPED)
        return cls(
            context, task, job.level, await reduce_items.read_group(context, task.id, job.group)
        )

    def document(self, digest: str, first: int) -> str:
        return f"batches/{NodeId(self.task.id, level=self.number)}/{digest}/{first}"

    async def chunk(self, digest: str, first: int) -> list[str] | None:
        context = self.context
        body = await context.store.documents.get(context.run.id, self.document(digest, first))
        return decode(body) if body else None

    async def lines(self, parts: tuple[int, ...]) -> AsyncIterator[str]:
        """Its items, in source order."""
        context = self.context
        # Parts are read by name, since a level may also hold the calls of an earlier chunking.
        for start in parts:
            call = await part(context, self.task.id, self.number - 1, start)
            yield reduce_items.line_of(answer_of(self.task.type, value_of(call)))
        if self.number > 1:
            return
        for name in self.group.pages:
            for line in await read_document(context.store.documents, context.run.id, name):
                yield line
        if self.group is _UNGROUPED:
            async for _, line in reduce_items.items(context, self.task):
                assert line is not None
                yield line

    async def prompt(self, lines: list[str], *, final: bool) -> Prompt:
        context, task, step = self.context, self.task, reducer(self.task, self.number)
        scope = {"items": "[\n" + ",\n".join(lines) + "\n]", GROUP: self.group.value}
        prompt = await context.prompt(task.id, type(step).__name__, step.task, **scope)
        if self.number > 1 and not task.combine:
            prompt += (
                "\n\nEach item above is your own answer for one part of the whole. Merge them."
            )
        return prompt + (await gap_notes.note(context, task, self.group.value) if final else "")


async def chunk_level(context: RunContext, task: AgentTask, job: Chunk) -> Outcome:
    async def work(current: Attempt) -> Node:
        level = await _Level.of(context, task, job)
        if job.group is not None:
            # A group is known by its value, wherever a resume moves it.
            source = {"group": level.group.value}
            current.node = current.node.but(
                input_hash=validity.input_hash(as_text(source)),
                origin=await superseded.origin(context, current.node),
                item=preview(source),
            )
            current.name_item = lambda: preview(source)
            if not level.group.pages:
                raise Failure(Code.UPSTREAM_FAILED, "every item of this group has failed")
        elif not await context.holds(task):
            return current.skipped()
        current.outcome = await _chunk(level, job)
        return current.node.but(started=(current.earlier or current.node).started)

    stored, node = await context.begin(NodeId(task.id, job.group), job.digest)
    return await attempt(context, stored, node, work)


async def _chunk(level: _Level, job: Chunk) -> Chunked:
    context = level.context
    windows = [context.window(reducer(level.task, number).agent) for number in (1, job.level)]
    digest = await _digest(level, job, windows)
    if chunks := await _chunked_before(level, job, digest):
        return Chunked(tuple(chunks), digest)
    budget, frame = windows[-1][1], (await level.prompt([], final=True)).text
    # The budget is an estimate. If the task's own text fills it, the provider says what fits.
    room = max(budget - len(frame.encode()), budget // 4)
    total = 0
    async for lines in chunking.chunks(level.lines(job.parts), room):
        first = chunks[-1][1] if chunks else level.group.first
        await context.put_document(level.document(digest, first), encode(lines))
        chunks.append((first, first + len(lines)))
        total += sum(map(chunking.size_of, lines))
    if context.run.trial and job.level == 1:
        fixed = len((frame + context.granted_agent(level.task.agent).instructions).encode())
        noted = sampling.Chunking(fixed, total, room)
        await sampling.note_chunking(context, job.task, job.group, noted)
    return Chunked(tuple(chunks), digest)


async def _chunked_before(level: _Level, job: Chunk, digest: str) -> list[Span]:
    """Calls are found by where their chunk starts, so a chunked level must stay as it is."""
    chunks, first = list[Span](), level.group.first
    if not await level.chunk(digest, first):
        return []
    end = first + sum([1 async for _ in level.lines(job.parts)])
    while first < end and (lines := await level.chunk(digest, first)):
        chunks.append((first, first := first + len(lines)))
    return chunks if first == end else []


async def _digest(level: _Level, job: Chunk, windows: list[tuple[str, int]]) -> str:
    """A level that was chunked for an earlier default model keeps its digest, and its calls."""
    today, former = (
        validity.chunk_digest(job.digest, (f"{names.get(m, m)} {size}" for m, size in windows))
        for names in ({}, {DEFAULT_MODEL: VERSION_1_DEFAULT_MODEL})
    )
    return former if former != today and await level.chunk(former, 0) is not None else today


async def reduce(context: RunContext, task: AgentTask, job: Reduce) -> Outcome:
    width = job.stop - job.start
    stored, node = await context.begin(NodeId(task.id, job.start, job.level), job.digest)
    if validity.was_split(stored, job.digest, width):
        return Split()
    node, blame = node.but(attempt=job.attempt, width=width), NodeId(task.id, job.group)
    return await attempt(context, stored, node, partial(_call, task, job), blame=blame)


async def _call(task: AgentTask, job: Reduce, current: Attempt) -> Node:
    context = current.context
    level = await _Level.of(context, task, job)
    if (lines := await level.chunk(job.digest, job.first)) is None:
        raise lost(context.run.id, f"a chunk of {task.id}")
    lines = lines[job.start - job.first : job.stop - job.first]
    prompt = await level.prompt(lines, final=job.final)
    if not lines:
        prompt += await gap_notes.why_empty(context, task)
    if job.final:
        prompt += await loops.note(context, task)
    prompt = replace(prompt, has_siblings=not job.final or job.group is not None)
    group = "" if level.group is _UNGROUPED else as_text(level.group.value)
    place = f"{group} {job.level} {job.start - level.group.first}"
    try:
        slug = reducer(task, job.level).agent
        return await asking.ask(current, task, slug, prompt, place=place, is_final=job.final)
    except Failure as failure:
        too_long = failure.code == Code.INPUT_TOO_LONG
        if len(lines) > 1 and (too_long or isinstance(failure, NoRoom)):
            return current.node.but(state="pending", width=len(lines) // 2)
        if not too_long:
            raise
        message = (
            f"item {job.start - level.group.first} of level {job.level} is too long for the model "
            "even alone; shorten the items or the task, or use a model with a larger window"
        )
        raise Failure(Code.REDUCE_TOO_LARGE, message) from failure

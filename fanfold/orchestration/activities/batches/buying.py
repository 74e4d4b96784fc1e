"""The step before a map's items: send batches, wait for them, and send what did not fit before."""

import secrets
import time
from collections.abc import AsyncIterator
from math import ceil
from tempfile import TemporaryFile
from typing import IO

from fanfold.errors import Failure
from fanfold.logs import log
from fanfold.orchestration.activities.batches.allotment import Allotment
from fanfold.orchestration.activities.batches.lines import Line, lines
from fanfold.orchestration.activities.batches.manifest import Manifest, write_manifest
from fanfold.orchestration.activities.batches.tending import Tending, refused
from fanfold.orchestration.activities.context import RunContext
from fanfold.orchestration.activities.plans import specialists_document
from fanfold.orchestration.progress import series_with_batches
from fanfold.orchestration.records import Batch, Node, Run
from fanfold.orchestration.scheduler.outcomes import Waiting
from fanfold.policy.plan import AgentTask
from fanfold.specialists.models.batch_apis import Gone, QueueFull
from fanfold.specialists.models.batching import Batching
from fanfold.specialists.models.outages import unavailable
from fanfold.specialists.models.provider_errors import Retryable
from fanfold.values import digest, encode

SHORTEST_POLL, LONGEST_POLL = 0.25, 300
BUDGET_POLL = 30
LOSSES = 5
"""So many creates may go unanswered before the provider counts as down."""


def _wording(context: RunContext, task: AgentTask) -> str:
    specialist = specialists_document(context.runner.catalog, [task.agent])
    return digest(specialist, task.task, encode(task.response_schema))[:16]


async def wait_for_batches(context: RunContext, task: AgentTask) -> Waiting | None:
    """None once none of the task's is out, in this run or in one that this run takes over from."""
    sent, wording = [], _wording(context, task)
    for run in await series_with_batches(context.store, await context.latest()):
        for batch in (b for b in run.batches if b.task == task.id and b.step != "deleted"):
            tending = Tending(context.store, context.runner, run, batch)
            # After an edit, none of its replies answers a request that the map will make.
            is_outdated = batch.wording != wording
            if run.id == context.run.id:
                await _tend_own(context, tending, cancel=is_outdated or not run.allowance.economy)
            else:
                await tending.tend(cancel=is_outdated)
            sent += [tending.batch.sent] if tending.batch.is_out else []
    # A batch that is young may end soon, and the polls of an old one must not fill a history.
    seconds = (time.time() - max(sent, default=0)) / 10
    return Waiting(min(max(seconds, SHORTEST_POLL), LONGEST_POLL)) if sent else None


async def _tend_own(context: RunContext, tending: Tending, *, cancel: bool) -> None:
    was_out = tending.batch.is_out
    for account in context.accounts:
        await account.open()
    try:
        await tending.tend(cancel=cancel)
    finally:
        has_ended = was_out and not tending.batch.is_out
        for account in context.accounts:
            reserved = account.budget.units(tending.batch.reserved) * has_ended
            account.refund(reserved - account.budget.units(tending.paid))
        context.replies.read_again(tending.keys)
    if has_ended and tending.batch.ending == "failed":
        raise refused("Its reason is in the logs.")


async def send_batches(context: RunContext, task: AgentTask, map: Node) -> Waiting | None:
    """None if nothing is left to send."""
    run = await context.latest()
    same = task.id, map.digest, run.resumed, _wording(context, task)
    earlier = [b for b in run.batches if (b.task, b.digest, b.resumed, b.wording) == same]
    if sum(each.ending == "lost" for each in earlier) >= LOSSES:
        raise unavailable()
    ended = [range(each.start, each.stop) for each in earlier if each.ending == "ended"]
    indexes = [i for i in range(map.width or 0) if not any(i in span for span in ended)]
    sending = _Sending(context, task, map.digest, _most_lines(earlier))
    await sending.send(lines(context, task, map.digest, indexes), len(indexes))
    if sending.sent:
        return Waiting(SHORTEST_POLL)
    return Waiting(BUDGET_POLL) if sending.must_wait else None


def _most_lines(earlier: list[Batch]) -> int | None:
    """Once the provider's queue has been full, batches go one by one, and are halved to fit."""
    if not (full := [each for each in earlier if each.ending == "full"]):
        return None
    if not (most := min(each.lines // 2 if each.is_first else each.lines for each in full)):
        raise refused("Its queue is full.")
    return most


class _Sending:
    def __init__(self, context: RunContext, task: AgentTask, digest: str, most: int | None) -> None:
        self._context = context
        self._task = task
        self._digest = digest
        self._most = most
        self._agent = agent = context.granted_agent(task.agent)
        self._batching = Batching(context.runner.model_named(agent.model.alias))
        self.sent = 0
        self.must_wait = False

    async def send(self, due: AsyncIterator[Line], items: int) -> None:
        line = await anext(due, None)
        while line and not (self._most and self.sent):
            for account in self._context.accounts:
                await account.open()
            allotment, name = Allotment(self._context.accounts), secrets.token_hex(16)
            schema = self._agent.response_schema
            manifest = Manifest(await self._context.schema(self._task) or schema, [])
            with TemporaryFile() as file:
                while line and self._has_room(manifest, file):
                    quote = self._batching.quote(line.request)
                    cap = allotment.cap(quote, ceil(items / len(line.items)))
                    if not allotment.add(quote, cap):
                        break
                    items -= len(line.items)
                    id = f"{name}-{len(manifest.lines)}"
                    file.write(await self._batching.line(id, line.request, cap))
                    manifest.lines.append(line.items)
                    line = await anext(due, None)
                is_short = bool(line) and self._has_room(manifest, file)
                if manifest.lines:
                    await self._create(name, manifest, file, allotment, items * is_short)
            if line and is_short:
                # The rest must wait for what the lines that are out turn out not to need.
                if self.sent or any(each.is_out for each in (await self._context.latest()).batches):
                    self.must_wait = True
                    return
                raise allotment.shortfall(quote, cap)

    def _has_room(self, manifest: Manifest, file: IO[bytes]) -> bool:
        api = self._batching.api
        return len(manifest.lines) < (self._most or api.most_lines) and file.tell() < api.most_bytes

    async def _create(
        self, name: str, manifest: Manifest, file: IO[bytes], allotment: Allotment, held_back: int
    ) -> None:
        context, api = self._context, self._batching.api
        batch = Batch(
            name=name,
            task=self._task.id,
            digest=self._digest,
            start=manifest.lines[0][0].index,
            stop=manifest.lines[-1][-1].index + 1,
            lines=len(manifest.lines),
            model=self._agent.model.alias,
            reserved=allotment.reserved,
            sent=time.time(),
            is_first=not self.sent,
            wording=_wording(context, self._task),
            held_back=held_back,
        )

        def add(run: Run) -> Run | None:
            # A job may be delivered twice, and only one worker may send its lines.
            twins = (b for b in run.batches if b.is_out and b.task == batch.task)
            overlaps = any(b.start < batch.stop and batch.start < b.stop for b in twins)
            is_ours = run.is_active_in(context.run.epoch) and not overlaps
            return run.but(batches=(*run.batches, batch)) if is_ours else None

        await write_manifest(context.store, context.run.id, name, manifest)
        await allotment.spend()
        self.sent += 1
        if batch not in (await context.store.runs.update(context.run.id, add)).batches:
            self._refund(batch)
            return
        tending = Tending(context.store, context.runner, context.run, batch)
        try:
            upload = await api.upload(name, file)
            await tending.note(step="creating", sent=time.time())
            if tending.batch.is_out:
                await tending.note(id=await api.create(name, file, upload), step="out")
                log.info("batch_sent", batch=tending.batch.id, requests=batch.lines)
            if not tending.batch.is_out:
                await api.delete(name, None)  # Another worker has given the batch up meanwhile.
        except Retryable:
            pass  # The next look finds out whether it exists.
        except (QueueFull, Gone, Failure) as error:
            await tending.end("full" if isinstance(error, QueueFull) else "failed")
            self._refund(batch)
            await tending.tend()
            if isinstance(error, Failure) and error.severity in ("suspend", "fatal"):
                raise
            if not isinstance(error, QueueFull):
                raise refused(str(error)) from None

    def _refund(self, batch: Batch) -> None:
        for account in self._context.accounts:
            account.refund(account.budget.units(batch.reserved))

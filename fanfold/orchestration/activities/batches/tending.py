"""Takes a run's batches from wherever they stand to their end. It needs no plan and no engine."""

import asyncio
import time
from contextlib import suppress
from functools import partial
from typing import Any

from agent_framework import Message
from msgspec.structs import replace

from fanfold import limits
from fanfold.codes import Code
from fanfold.errors import Failure
from fanfold.logs import correlated, log
from fanfold.orchestration import validity
from fanfold.orchestration.activities.batches.manifest import Item, Manifest, read_manifest
from fanfold.orchestration.node_id import NodeId
from fanfold.orchestration.records import SETTLED, Batch, Run
from fanfold.orchestration.stores.protocols import Store
from fanfold.specialists import structured
from fanfold.specialists.models import packed
from fanfold.specialists.models.batch_apis import Gone, NotYetKnown
from fanfold.specialists.models.batching import Batching
from fanfold.specialists.models.outages import unavailable
from fanfold.specialists.models.provider_errors import Retryable, Unexplained
from fanfold.specialists.models.request import Payload
from fanfold.specialists.models.wrappers.reuse import as_stored
from fanfold.specialists.runner import Runner
from fanfold.usage import Usage

WRITES_AT_ONCE = 200


class Tending:
    """One batch of one run."""

    def __init__(self, store: Store, runner: Runner, run: Run, batch: Batch) -> None:
        self._store = store
        self._run = run
        self._batching = Batching(runner.model_named(batch.model))
        self._api = self._batching.api
        self.batch = batch
        self.paid = Usage()
        """What this has put on the accounts of the batch's items."""
        self.keys: set[str] = set()
        """The requests that it has stored replies to."""

    async def tend(self, *, cancel: bool = False) -> None:
        """Do all that can be done now. Raises Failure if the provider will not go on."""
        try:
            if not self.batch.id and self.batch.is_out:
                await self._look_for_it()
            if self.batch.id and self.batch.is_out:
                await self._collect_if_ended(cancel=cancel)
        except (Retryable, NotYetKnown):
            pass
        if self.batch.is_out and self._age > limits.BATCH_LOST_SECONDS:
            raise unavailable()
        if self.batch.step == "collected":
            await self._delete()

    async def note(self, **changes: Any) -> None:
        """Change the batch in the run's record, unless another process has ended it."""
        name = self.batch.name

        def change(run: Run) -> Run | None:
            found = next(each for each in run.batches if each.name == name)
            changed = replace(found, **changes)
            if changed == found or (not found.is_out and changed.step != "deleted"):
                return None
            return run.but(batches=tuple(changed if b is found else b for b in run.batches))

        run = await self._store.runs.update(self._run.id, change)
        self.batch = next(each for each in run.batches if each.name == name)

    async def end(self, ending: str) -> None:
        await self.note(step="collected", ending=ending, resumed=self._run.resumed)
        batch = self.batch
        log.info(
            "batch_ended", batch=batch.id, ending=ending, requests=batch.lines, done=batch.done
        )

    @property
    def _age(self) -> float:
        return time.time() - self.batch.sent

    async def _look_for_it(self) -> None:
        """Its sender died, or got no answer. A create that was on its way has a while to land."""
        batch, is_late = self.batch, self._age > limits.BATCH_LANDING_SECONDS
        found = batch.step == "creating" and await self._api.find(
            batch.name, batch.lines, batch.sent
        )
        if found:
            await self.note(id=found, step="out")
        elif is_late or batch.step == "uploading":
            await self.end("lost")

    async def _collect_if_ended(self, *, cancel: bool) -> None:
        id = self.batch.id or ""
        try:
            done, ending = await self._api.progress(id)
            # Azure lets a batch run for ever.
            is_overdue = self._age > limits.BATCH_SECONDS
            if not ending and (cancel or is_overdue):
                with suppress(Unexplained):  # It is being cancelled, or has just ended.
                    await self._api.cancel(id)
            await self.note(done=done)
            if ending in ("ended", "cancelled"):
                await self._collect(id)
                ending = "ended" if is_overdue and not cancel else ending
        except Gone:
            ending = "ended"
        if ending:
            await self.end(ending)

    async def _collect(self, id: str) -> None:
        manifest = await read_manifest(self._store, self._run.id, self.batch.name)
        lines = {f"{self.batch.name}-{number}": each for number, each in enumerate(manifest.lines)}
        answered: list[tuple[Item, bytes | None, Usage]] = []
        async for line, payload in self._api.results(id):
            if items := lines.pop(line, None):
                answered += await self._read(manifest, items, payload)
            if len(answered) >= WRITES_AT_ONCE:
                await asyncio.gather(*(self._put(*each) for each in answered))
                answered = []
        await asyncio.gather(*(self._put(*each) for each in answered))

    async def _read(
        self, manifest: Manifest, items: list[Item], payload: Payload
    ) -> list[tuple[Item, bytes | None, Usage]]:
        """Each item with its message, if it has a usable one, and its share of the line's usage."""
        usage, messages = Usage(), list[bytes | None]([None] * len(items))
        with correlated(node_id=str(NodeId(self.batch.task, items[0].index))), suppress(Failure):
            reply = await self._batching.reply(payload, usage)
            problems = partial(structured.problems, schema=manifest.schema or {})
            answers: list[Message | None] = [reply.message]
            if len(items) > 1:
                check = None if manifest.schema is None else problems
                answers = packed.answers(len(items), reply.message, check)
            messages = [as_stored(each, reply.payload) if each else None for each in answers]
        return list(zip(items, messages, usage.split([item.weight for item in items]), strict=True))

    async def _put(self, item: Item, message: bytes | None, usage: Usage) -> None:
        run, batch, now = self._run, self.batch, time.time()
        stored = await self._store.nodes.get(run.id, batch.task, item.index)
        earlier = validity.made_from(stored, batch.digest)
        if earlier and (earlier.batch == batch.name or validity.state_of(run, earlier) in SETTLED):
            return
        if message:
            self._store.replies.add(replace(item.reply, message=message, usage=usage, bought=now))
            self.keys.add(item.reply.key)
        node = validity.begin(run, stored, batch.task, item.index, batch.digest, now)
        node.usage.add(usage)
        fault = earlier.fault if earlier else None
        waiting = node.but(state="pending", origin=item.origin, fault=fault, batch=batch.name)
        await self._store.nodes.put(run.id, waiting)
        self.paid.add(usage)

    async def _delete(self) -> None:
        """A failure here is no reason to keep the map waiting. The next look tries again."""
        try:
            with suppress(Gone):
                await self._api.delete(self.batch.name, self.batch.id)
            await self.note(step="deleted")
        except Failure as failure:
            log.warning("batch_not_deleted", batch=self.batch.id, error=str(failure))


def refused(reason: str) -> Failure:
    return Failure(Code.BATCH_REFUSED, f"The provider did not take the batch. {reason}".strip())

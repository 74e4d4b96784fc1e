"""The orchestrator's three activities, as async functions from payload to payload."""

import asyncio
from collections import Counter
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from functools import partial
from typing import TypeVar

from msgspec import Struct, convert, to_builtins

from fanfold.canceling import cancel
from fanfold.errors import FanfoldError, NotFound, StoreError
from fanfold.logs import log
from fanfold.orchestration import lifecycle
from fanfold.orchestration.activities.context import Epoch, Recent
from fanfold.orchestration.activities.dispatch import Activities
from fanfold.orchestration.engines.durable.messages import (
    BEGIN,
    EXECUTE,
    FINISH,
    STOPPED,
    Assignment,
    Outset,
    Payload,
    Ticket,
    Verdict,
)
from fanfold.orchestration.progress import read_graph
from fanfold.orchestration.records import Run
from fanfold.orchestration.scheduler.commands import Outcome
from fanfold.orchestration.stores.protocols import Store

M = TypeVar("M", bound=Struct)
Function = Callable[[Payload], Awaitable[Payload]]

EPOCHS_KEPT = 16


class DurableActivities:
    """One to a process, on one event loop. Register each of `functions` under its name."""

    def __init__(self, store: Store, activities: Activities) -> None:
        self._store = store
        self._activities = activities
        self._epochs = Recent[Epoch](EPOCHS_KEPT)
        self._watches: dict[Ticket, asyncio.Task[None]] = {}
        self._watchers = Counter[Ticket]()
        self.functions: Mapping[str, Function] = {
            BEGIN: partial(_deliver, Ticket, self._begin),
            EXECUTE: partial(_deliver, Assignment, self._execute),
            FINISH: partial(_deliver, Verdict, self._finish),
        }

    async def _running(self, ticket: Ticket) -> Run | None:
        run = await self._store.run(ticket.run)
        return run if run and ticket.admits(run) else None

    async def _begin(self, ticket: Ticket) -> Outset:
        if not (run := await self._store.run(ticket.run)):
            raise NotFound(f"the run {ticket.run} is not in this worker's store")
        graph = await read_graph(self._store, run.id)
        return Outset(graph, run.allowance, await lifecycle.spent(self._store, run))

    async def _finish(self, verdict: Verdict) -> Outcome:
        if run := await self._running(verdict.ticket):
            await lifecycle.finish(self._store, run, verdict.outcome)
        return verdict.outcome

    async def _execute(self, assignment: Assignment) -> Outcome:
        """Do the job, unless or until its epoch is over."""
        ticket = assignment.ticket
        # One watch serves all of an epoch's jobs here. While it lasts, it stands for this check.
        if ticket not in self._watches:
            if not (run := await self._running(ticket)):
                return Outcome("failed", STOPPED)
            if ticket not in self._watches:
                self._watches[ticket] = asyncio.create_task(self._watch(ticket, run))
        watch = self._watches[ticket]
        if watch.done():
            return Outcome("failed", STOPPED)

        work = asyncio.create_task(self._work(assignment))
        self._watchers[ticket] += 1
        try:
            await asyncio.wait([work, watch], return_when=asyncio.FIRST_COMPLETED)
            return work.result() if work.done() else Outcome("failed", STOPPED)
        finally:
            self._watchers[ticket] -= 1
            if not self._watchers[ticket]:
                del self._watchers[ticket]
                self._watches.pop(ticket).cancel()
            if not work.done():
                await cancel([work])

    async def _work(self, assignment: Assignment) -> Outcome:
        epoch = await self._epochs.get(assignment.ticket, partial(self._load, assignment.ticket))
        return await self._activities.execute(epoch, assignment.job)

    async def _load(self, ticket: Ticket) -> Epoch:
        if not (run := await self._running(ticket)):
            raise FanfoldError(STOPPED.message)
        return await Epoch.load(self._store, run)

    async def _watch(self, ticket: Ticket, run: Run) -> None:
        with suppress(NotFound):
            while ticket.admits(run):
                try:
                    run = await self._store.changed(run, timeout=60)
                except StoreError:
                    # A paid call is not given up because one look at the flag failed.
                    await asyncio.sleep(1)


async def _deliver(
    kind: type[M], handle: Callable[[M], Awaitable[Struct]], payload: Payload
) -> Payload:
    try:
        reply: Payload = to_builtins(await handle(convert(payload, kind)))
        return reply
    except Exception as error:
        log.error("activity_broken", message=payload, exc_info=error)
        cause = str(error) if isinstance(error, FanfoldError) else "a worker failed; see its log"
    # Raised out here, because the SDK copies an exception's whole chain into the history.
    raise FanfoldError(cause)

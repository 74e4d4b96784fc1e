"""A worker's three activities, as async functions from payload to payload."""

import asyncio
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import suppress
from functools import partial
from typing import TypeVar

from msgspec import Struct, convert

from fanfold import limits
from fanfold.concurrency import cancel
from fanfold.errors import FanfoldError, NotFound, StoreError
from fanfold.logs import log
from fanfold.orchestration import lifecycle
from fanfold.orchestration.activities.budget import budgets_of
from fanfold.orchestration.activities.context import Recent, RunContext
from fanfold.orchestration.activities.dispatch import Activities
from fanfold.orchestration.activities.reply_claims import RunReplies
from fanfold.orchestration.engines.distributed.messages import (
    BEGIN,
    EXECUTE,
    FINISH,
    Assignment,
    Ending,
    Payload,
    SchedulerInput,
    Ticket,
    payload_of,
)
from fanfold.orchestration.engines.distributed.shared_budget import SharedAccount
from fanfold.orchestration.engines.driver import STOPPED, answered
from fanfold.orchestration.progress import read_graph
from fanfold.orchestration.records import Run
from fanfold.orchestration.scheduler.outcomes import Failed, Outcome, Verdict
from fanfold.orchestration.stores.protocols import Store

M = TypeVar("M", bound=Struct)
Function = Callable[[Payload], Awaitable[Payload]]

CONTEXTS_KEPT = 16


class WorkerActivities:
    """A process makes one of these, and registers each of `functions` under its name."""

    def __init__(self, store: Store, activities: Activities) -> None:
        self._store = store
        self._activities = activities
        self._contexts = Recent[RunContext](CONTEXTS_KEPT)
        self._watches: dict[Ticket, asyncio.Task[None]] = {}
        self._watchers = Counter[Ticket]()
        self.functions: Mapping[str, Function] = {
            BEGIN: partial(_deliver, Ticket, self._begin),
            EXECUTE: partial(_deliver, Assignment, self._execute),
            FINISH: partial(_deliver, Ending, self._finish),
        }

    async def _running(self, ticket: Ticket) -> Run | None:
        run = await self._store.runs.get(ticket.run)
        return run if run and ticket.admits(run) else None

    async def _begin(self, ticket: Ticket) -> SchedulerInput:
        if not (run := await self._store.runs.get(ticket.run)):
            raise NotFound(
                f"the run {ticket.run} is not in this worker's store; check FANFOLD_STORE"
            )
        graph = await read_graph(self._store, run.id)
        return SchedulerInput(graph, run.allowance)

    async def _finish(self, ending: Ending) -> Verdict:
        if run := await self._running(ending.ticket):
            await lifecycle.finish(self._store, run, ending.verdict.fault)
        return ending.verdict

    async def _execute(self, assignment: Assignment) -> Outcome:
        """Do the job, unless or until its epoch is over."""
        ticket = assignment.ticket
        # An epoch's jobs share one watch for its end, so only the first of them reads the run.
        if ticket not in self._watches:
            if not (run := await self._running(ticket)):
                return Failed(STOPPED)
            if ticket not in self._watches:
                self._watches[ticket] = asyncio.create_task(self._watch(ticket, run))
        watch = self._watches[ticket]
        if watch.done():
            return Failed(STOPPED)

        work = asyncio.create_task(self._work(assignment))
        self._watchers[ticket] += 1
        try:
            await asyncio.wait([work, watch], return_when=asyncio.FIRST_COMPLETED)
            return work.result() if work.done() else Failed(STOPPED)
        finally:
            self._watchers[ticket] -= 1
            if not self._watchers[ticket]:
                del self._watchers[ticket]
                self._watches.pop(ticket).cancel()
            if not work.done():
                await cancel([work])

    async def _work(self, assignment: Assignment) -> Outcome:
        ticket = assignment.ticket
        context = await self._contexts.get(ticket, partial(self._load, ticket))
        return await self._activities.execute(context, assignment.job)

    async def _load(self, ticket: Ticket) -> RunContext:
        if not (run := await self._running(ticket)):
            raise FanfoldError(STOPPED.message)
        accounts = [SharedAccount(self._store, run, each) for each in budgets_of(run.allowance)]
        replies = RunReplies(self._store, run, shared=True)
        # A long wait counts against a function's timeout, and keeps a worker from other runs.
        return await self._activities.context(
            run, accounts, replies, defer_after=limits.DEFER_SECONDS
        )

    async def _watch(self, ticket: Ticket, run: Run) -> None:
        async for _ in self._changes(ticket, run):
            pass

    async def answers(self, ticket: Ticket) -> AsyncIterator[dict[str, str]]:
        """All the run's answers so far, again and again until its epoch is over."""
        async for run in self._changes(ticket, None):
            yield answered(run)

    async def _changes(self, ticket: Ticket, run: Run | None) -> AsyncIterator[Run]:
        runs = self._store.runs
        with suppress(NotFound):
            while True:
                try:
                    run = await (runs.changed(run, timeout=60) if run else runs.get(ticket.run))
                except StoreError:
                    # A paid call is not given up because one look at the run failed.
                    await asyncio.sleep(1)
                    continue
                if not (run and ticket.admits(run)):
                    return
                yield run


async def _deliver(
    kind: type[M], handle: Callable[[M], Awaitable[Struct]], payload: Payload
) -> Payload:
    try:
        return payload_of(await handle(convert(payload, kind)))
    except Exception as error:
        log.error("activity_broken", message=payload, exc_info=error)
        cause = str(error) if isinstance(error, FanfoldError) else "a worker failed; see its log"
    # It is raised outside the `except`, because an SDK copies an error's chain into the history.
    raise FanfoldError(cause)

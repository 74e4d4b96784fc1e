"""A worker's activities as Temporal runs them: with heartbeats, and one more that drives."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import nullcontext, suppress
from datetime import timedelta
from functools import partial

from msgspec import convert
from temporalio import activity
from temporalio.exceptions import ApplicationError, ApplicationErrorCategory

from fanfold.errors import FanfoldError
from fanfold.logs import log
from fanfold.orchestration import lifecycle
from fanfold.orchestration.engines.distributed.activities import Function, WorkerActivities
from fanfold.orchestration.engines.distributed.messages import (
    BEGIN,
    EXECUTE,
    FINISH,
    Assignment,
    Payload,
    SchedulerInput,
    Ticket,
    payload_of,
)
from fanfold.orchestration.engines.distributed.shutdown import RunningActivities, WorkerStopped
from fanfold.orchestration.engines.driver import STOPPED, AsyncDriver
from fanfold.orchestration.engines.temporal.liveness import Ownership, with_heartbeats
from fanfold.orchestration.engines.temporal.workflow import BROKEN, DRIVE, HISTORY_FULL, Delegation
from fanfold.orchestration.scheduler.commands import Activity
from fanfold.orchestration.scheduler.core import Scheduler
from fanfold.orchestration.scheduler.events import Halted
from fanfold.orchestration.scheduler.outcomes import Failed, Outcome, Verdict
from fanfold.orchestration.scheduler.partitions import PartitionScheduler
from fanfold.values import encode

RETRY_DELAYS = (1.0, 2.0, 4.0)
"""These ride out a store that fails, without giving up the calls beside the one that met it."""
HANDOVER = timedelta(seconds=1)
"""Temporal must first see a stopping worker's polls end. What it gives to one of those is lost
until the heartbeat timeout."""
REPLY_BYTES = 32_000
"""Only a reduce with thousands of chunks has a longer reply, and it would fill the history."""

# The SDK logs a traceback for any other error, and we have logged what matters of these.
_quiet = partial(ApplicationError, category=ApplicationErrorCategory.BENIGN)


class TemporalActivities:
    def __init__(
        self, activities: WorkerActivities, running: RunningActivities, max_activities: int
    ) -> None:
        self._activities = activities
        self._running = running
        self._room = asyncio.Semaphore(max_activities)
        self._ownership = Ownership()

    def definitions(self) -> list[Function]:
        return [self._define(name) for name in (BEGIN, EXECUTE, FINISH, DRIVE)]

    def _define(self, name: str) -> Function:
        @activity.defn(name=name)
        async def perform(payload: Payload) -> Payload:
            try:
                return await with_heartbeats(
                    self._running.run(partial(self._perform, name), payload)
                )
            except WorkerStopped as error:
                raise _quiet(str(error), next_retry_delay=HANDOVER) from None
            except FanfoldError as error:
                raise _quiet(str(error), type=BROKEN) from None

        return perform

    async def _perform(self, name: str, payload: Payload) -> Payload:
        if name == DRIVE:
            return payload_of(await self._drive(convert(payload, Delegation)))
        reply = await self._retrying(name, payload)
        too_long = name == EXECUTE and len(encode(reply)) > REPLY_BYTES
        return payload_of(Failed(HISTORY_FULL)) if too_long else reply

    async def _retrying(self, name: str, payload: Payload, *, is_packed: bool = False) -> Payload:
        # A packed item only waits for its pack, which the scheduler's slots have already counted.
        async with nullcontext() if is_packed else self._room:
            for delay in RETRY_DELAYS:
                with suppress(FanfoldError):
                    return await self._activities.functions[name](payload)
                await asyncio.sleep(delay)
            return await self._activities.functions[name](payload)

    async def _drive(self, delegation: Delegation) -> Verdict:
        """Finished nodes are in the store, so another worker can begin this again at any time."""
        start = convert(await self._retrying(BEGIN, payload_of(delegation.ticket)), SchedulerInput)
        scheduler = (
            PartitionScheduler(start.graph, delegation.partition)
            if delegation.partition
            else Scheduler(start.graph, start.allowance)
        )
        packed = {vertex.id for vertex in start.graph if vertex.pack > 1}
        driver = AsyncDriver(scheduler, partial(self._execute, delegation.ticket, packed))
        draining = False

        async def drain_after(cause: Callable[[], Awaitable[None]]) -> None:
            nonlocal draining
            await cause()
            log.info("activity_draining", workflow_id=delegation.ticket.run)
            draining = True
            driver.feed(Halted(STOPPED))

        async def listen() -> None:
            async for answers in self._activities.answers(delegation.ticket):
                driver.hear(answers)
            driver.feed(Halted(STOPPED))

        try:
            driver.spawn(drain_after(activity.wait_for_cancelled))
            driver.spawn(drain_after(self._ownership.lost))
            driver.spawn(listen())
            verdict = await driver.start()
        finally:
            await driver.close()
        if verdict.fault == STOPPED and draining:
            raise WorkerStopped  # Temporal gives the rest to another, unless it was what canceled.
        return verdict

    async def _execute(self, ticket: Ticket, packed: set[str], job: Activity) -> Outcome:
        assignment = payload_of(Assignment(ticket, job))
        try:
            reply = await self._retrying(EXECUTE, assignment, is_packed=job.task in packed)
        except FanfoldError as error:
            return Failed(lifecycle.broken(str(error)))
        outcome: Outcome = convert(reply, job.outcomes)
        return outcome

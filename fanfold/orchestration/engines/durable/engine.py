"""The `Engine` protocol on a task hub: one orchestration for each epoch of a run."""

import asyncio
import time
from collections import OrderedDict
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

from durabletask.client import AsyncTaskHubGrpcClient, OrchestrationState, OrchestrationStatus
from grpc import RpcError
from msgspec import convert, to_builtins

from fanfold import limits
from fanfold.errors import Invalid, Problem, StoreError
from fanfold.logs import log
from fanfold.orchestration import lifecycle, validity
from fanfold.orchestration.engines.durable.connection import PATIENCE, unreachable
from fanfold.orchestration.engines.durable.messages import (
    NEWS,
    VERSION,
    News,
    OrchestratorInput,
    Ticket,
)
from fanfold.orchestration.engines.durable.orchestrator import fanfold_run
from fanfold.orchestration.graph import graph_of
from fanfold.orchestration.records import Run
from fanfold.orchestration.stores.protocols import Store
from fanfold.values import encode

if TYPE_CHECKING:
    from fanfold.orchestration.activities.dispatch import Activities
    from fanfold.policy.plan import Plan

RECHECK = 10.0
"""Seconds for which an orchestration that was found alive is taken to be so."""
REMEMBERED = 10_000

_ENDED = (OrchestrationStatus.COMPLETED, OrchestrationStatus.FAILED, OrchestrationStatus.TERMINATED)


@dataclass(slots=True)
class _Known:
    checked: float
    answers: int = 0
    """How many of the run's answers this process has sent to the orchestration."""
    unclaimed: bool = False


class DurableEngine:
    """`client` is asked at each use, since Functions hands every invocation its own."""

    driver = None

    def __init__(
        self,
        store: Store,
        client: Callable[[], AsyncTaskHubGrpcClient],
        close: Callable[[], Awaitable[None]] | None = None,
    ) -> None:
        self._store = store
        self._client = client
        self._close = close
        self._known: OrderedDict[Ticket, _Known] = OrderedDict()

    def admit(self, plan: "Plan", activities: "Activities") -> None:
        size, most = len(encode(graph_of(plan, {}))), limits.DURABLE_GRAPH_BYTES
        if size > most:
            message = f"with their dependencies, take {size:,} bytes; a task hub carries "
            way_out = f"{most:,}; use for_each in place of many like tasks"
            raise Invalid(Problem("plan_too_large", "tasks", message + way_out))

    def unclaimed(self, run: Run) -> bool:
        known = self._known.get(Ticket.of(run))
        return bool(known and known.unclaimed)

    async def drive(self, run: Run, activities: "Activities") -> None:
        ticket, now = Ticket.of(run), time.monotonic()
        known = self._known.get(ticket)
        if known and now - known.checked < RECHECK:
            return
        try:
            async with asyncio.timeout(PATIENCE):
                await self._check(run)
        except (RpcError, TimeoutError) as error:
            if not known:
                way_out = f"the run {run.id} is stored, and goes on when a worker reaches it"
                raise StoreError(f"{unreachable(error)}; {way_out}") from error
            # The hub has the run, so whoever waits for it can sit out the hub's restart.
            log.warning("hub_unreachable", workflow_id=run.id, cause=unreachable(error))
        known = self._known[ticket] = known or _Known(now)
        known.checked = now
        if len(self._known) > REMEMBERED:
            self._known.popitem(last=False)
        # Whoever stored an answer may have died before telling of it.
        if len(run.answers) > known.answers and await self._tell(run):
            known.answers = len(run.answers)

    async def _check(self, run: Run) -> None:
        ticket = Ticket.of(run)
        if not (state := await self._state(ticket)):
            await self._schedule(ticket)
        elif convert(state.get_input(), OrchestratorInput).ticket != ticket:
            await self._skip_epoch(ticket)
        elif state.runtime_status in _ENDED:
            await self._suspend_if_dead(ticket, state)
        elif known := self._known.get(ticket):
            known.unclaimed = state.runtime_status == OrchestrationStatus.PENDING
            if known.unclaimed:
                hint = "is `fanfold worker` running?"
                log.warning("run_unclaimed", workflow_id=run.id, hint=hint)

    async def _state(self, ticket: Ticket) -> OrchestrationState | None:
        return await self._client().get_orchestration_state(ticket.instance)

    async def _schedule(self, ticket: Ticket) -> None:
        try:
            await self._client().schedule_new_orchestration(
                fanfold_run.__name__,
                input=to_builtins(OrchestratorInput(ticket, version=VERSION)),
                instance_id=ticket.instance,
            )
        except RpcError:
            # Another process may have been first, and servers differ in how they say so.
            if not await self._state(ticket):
                raise

    async def _skip_epoch(self, ticket: Ticket) -> None:
        """The instance is that of a pruned run with the same key. Take the next epoch's."""
        run = await self._store.runs.update(
            ticket.run, lambda run: validity.taken_over(run) if ticket.admits(run) else None
        )
        if run.active:
            await self._check(run)

    async def _suspend_if_dead(self, ticket: Ticket, state: OrchestrationState) -> None:
        """An orchestration records its verdict before it ends. Without one, it died."""
        run = await self._store.runs.get(ticket.run)
        if run and ticket.admits(run):
            cause = state.failure_details and state.failure_details.message
            log.error("run_broken", workflow_id=run.id, cause=cause)
            ending = f"its orchestration is {state.runtime_status.name.lower()} in the task hub"
            fault = lifecycle.broken(f"{ending}; resume the run")
            await lifecycle.stop(self._store, run, "Suspended", fault=fault)

    async def notify(self, run: Run) -> None:
        await self._tell(run)

    async def _tell(self, run: Run) -> bool:
        """It may fail: activities also see a stop in the store, and `drive` repeats answers."""
        answers = {request_id: answer.task for request_id, answer in run.answers.items()}
        news = News(answers=answers) if run.active else News(stopped=True)
        try:
            async with asyncio.timeout(PATIENCE):
                await self._client().raise_orchestration_event(
                    Ticket.of(run).instance, NEWS, data=to_builtins(news)
                )
        except (RpcError, TimeoutError) as error:
            log.info("news_undelivered", workflow_id=run.id, cause=unreachable(error))
            return False
        return True

    async def close(self) -> None:
        if self._close:
            await self._close()

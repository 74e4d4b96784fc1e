"""The `Engine` protocol on a server that hands out work: one instance for each epoch of a run."""

import time
from abc import ABC, abstractmethod
from collections import OrderedDict
from dataclasses import dataclass
from typing import TYPE_CHECKING

from fanfold import limits
from fanfold.errors import Invalid, Problem, StoreError
from fanfold.logs import log
from fanfold.orchestration import lifecycle
from fanfold.orchestration.engines.distributed.messages import Signal, Ticket
from fanfold.orchestration.engines.driver import answered
from fanfold.orchestration.graph import graph_of
from fanfold.orchestration.records import Run
from fanfold.orchestration.stores.protocols import Store
from fanfold.values import encode

if TYPE_CHECKING:
    from fanfold.orchestration.activities.dispatch import Activities
    from fanfold.policy.expand import ExpandedPlan

REQUEST_TIMEOUT = 15.0
"""Seconds for the server to answer."""
RECHECK = 10.0
"""Seconds between checks that a run's instance is alive."""
REMEMBERED = 10_000


class Unreachable(StoreError):
    """The server did not take a request. The message is safe to show."""


@dataclass(slots=True)
class _Known:
    checked: float
    answers: int = 0
    """How many of the run's answers this process has sent to the instance."""
    unclaimed: bool = False


class DistributedEngine(ABC):
    driver = None

    def __init__(self, store: Store) -> None:
        self._store = store
        self._known: OrderedDict[Ticket, _Known] = OrderedDict()

    @abstractmethod
    async def _check(self, ticket: Ticket) -> bool:
        """Start the instance if there is none, and call `_suspend_if_dead` if it has ended.

        Returns whether it still waits for a worker. Raises Unreachable.
        """

    @abstractmethod
    async def _send(self, ticket: Ticket, signal: Signal) -> None:
        """Raises Unreachable."""

    def admit(self, plan: "ExpandedPlan", activities: "Activities") -> None:
        size, most = len(encode(graph_of(plan, {}))), limits.DURABLE_GRAPH_BYTES
        if size > most:
            message = f"with their dependencies, take {size:,} bytes; this engine carries "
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
            unclaimed = await self._check(ticket)
        except Unreachable as error:
            if not known:
                way_out = f"the run {run.id} is stored, and goes on when a worker reaches it"
                raise StoreError(f"{error}; {way_out}") from error
            # The server has the run, so whoever waits for it can sit out the server's restart.
            log.warning("hub_unreachable", workflow_id=run.id, cause=str(error))
        else:
            if known:
                known.unclaimed = unclaimed
                if unclaimed:
                    hint = "is `fanfold worker` running?"
                    log.warning("run_unclaimed", workflow_id=run.id, hint=hint)
        known = self._known[ticket] = known or _Known(now)
        known.checked = now
        if len(self._known) > REMEMBERED:
            self._known.popitem(last=False)
        # Whoever stored an answer may have died before telling of it.
        if len(run.answers) > known.answers and await self._tell(run):
            known.answers = len(run.answers)

    async def _suspend_if_dead(self, ticket: Ticket, ending: str, cause: str | None = None) -> None:
        """An instance records its verdict before it ends. Without one, it died."""
        run = await self._store.runs.get(ticket.run)
        if run and ticket.admits(run):
            log.error("run_broken", workflow_id=run.id, cause=cause or ending)
            fault = lifecycle.broken(f"{ending}; resume the run")
            await lifecycle.stop(self._store, run, "Suspended", fault=fault)

    async def notify(self, run: Run) -> None:
        await self._tell(run)

    async def _tell(self, run: Run) -> bool:
        """Failing is harmless: activities see stops in the store, and `drive` repeats answers."""
        signal = Signal(answers=answered(run)) if run.active else Signal(stopped=True)
        try:
            await self._send(Ticket.of(run), signal)
        except Unreachable as error:
            log.info("news_undelivered", workflow_id=run.id, cause=str(error))
            return False
        return True

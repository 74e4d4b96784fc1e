"""The embedded engine: one asyncio task drives each run. No run is spread over machines."""

import asyncio
import secrets
from contextvars import Context
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from fanfold.concurrency import Pace, cancel
from fanfold.errors import FanfoldError
from fanfold.logs import log
from fanfold.orchestration import lifecycle, validity
from fanfold.orchestration.activities.budget import Account, budgets_of
from fanfold.orchestration.activities.reply_claims import RunReplies
from fanfold.orchestration.engines import driver_locks
from fanfold.orchestration.engines.driver import STOPPED, AsyncDriver, answered
from fanfold.orchestration.records import Run
from fanfold.orchestration.scheduler.commands import Activity
from fanfold.orchestration.scheduler.core import Scheduler
from fanfold.orchestration.scheduler.outcomes import Failed, Outcome, Verdict
from fanfold.orchestration.stores.protocols import Store
from fanfold.tracing import span

if TYPE_CHECKING:
    from fanfold.orchestration.activities.dispatch import Activities
    from fanfold.policy.expand import ExpandedPlan

STARTS_PER_ROUND = 8


class EmbeddedEngine:
    def __init__(self, home: Path, store: Store) -> None:
        self._home = home
        self._store = store
        self._name = secrets.token_hex(8)
        self._driving: dict[tuple[str, int], asyncio.Task[None]] = {}
        self._broken: set[str] = set()
        self._pace = Pace(STARTS_PER_ROUND)

    @cached_property
    def _lock(self) -> driver_locks.DriverLock:
        return driver_locks.DriverLock(self._home, self._store, self._name)

    @property
    def driver(self) -> str:
        return self._lock.driver

    def admit(self, plan: "ExpandedPlan", activities: "Activities") -> None:
        activities.require(plan)

    def unclaimed(self, run: Run) -> bool:
        return False

    async def drive(self, run: Run, activities: "Activities") -> None:
        if driving := self._driving.get((run.id, run.epoch)):
            if driving.done():
                # Its task could not even store the failure. One caller gets the error, and the
                # next takes the run over.
                del self._driving[run.id, run.epoch]
                self._broken.add(run.id)
                driving.result()
            return
        if run.driver != self._name or run.id in self._broken:
            if (
                run.driver
                and run.driver != self._name
                and await driver_locks.alive(self._home, self._store, run.driver)
            ):
                return
            run = await self._take_over(run)
        # The run's epoch may have ended since the caller read it.
        latest = await self._store.runs.get(run.id)
        key = (run.id, run.epoch)
        mine = latest and latest.is_active_in(run.epoch) and latest.driver == self._name
        if latest and mine and key not in self._driving:
            work = self._drive(latest, activities)
            self._driving[key] = asyncio.create_task(work, context=Context())

    async def _take_over(self, run: Run) -> Run:
        driver = self.driver

        def claim(latest: Run) -> Run | None:
            if not latest.is_active_in(run.epoch):
                return None
            return validity.taken_over(latest).but(driver=driver)

        claimed = await self._store.runs.update(run.id, claim)
        self._broken.discard(run.id)
        if claimed.driver == self._name:
            lifecycle.announce(self._store, claimed, "run_recovered")
        return claimed

    async def _drive(self, run: Run, activities: "Activities") -> None:
        with span("run", {"workflow_id": run.id, "agent": run.agent}):
            try:
                verdict = await self._carry_out(run, activities)
            except Exception as error:
                log.error("run_broken", workflow_id=run.id, exc_info=error)
                cause = str(error) if isinstance(error, FanfoldError) else None
                verdict = Verdict.of(lifecycle.broken(cause))
            if verdict.fault != STOPPED:
                await lifecycle.finish(self._store, run, verdict.fault)
        del self._driving[run.id, run.epoch]

    async def _carry_out(self, run: Run, activities: "Activities") -> Verdict:
        store, spent = self._store, await lifecycle.spent(self._store, run)
        accounts = [Account(each, spent) for each in budgets_of(run.allowance)]
        context = await activities.context(run, accounts, RunReplies(store, run, shared=False))

        async def execute(job: Activity) -> Outcome:
            await self._pace.wait()
            # `watch` sees another process's stop only at its next poll. Until then, this keeps us
            # from paying for results that the store would refuse.
            latest = await store.runs.get(run.id)
            if latest and latest.is_active_in(run.epoch):
                return await activities.execute(context, job)
            driver.end(Verdict.of(STOPPED))
            return Failed(STOPPED)

        async def watch() -> None:
            latest = run
            while (latest := await store.runs.changed(latest, timeout=60)).is_active_in(run.epoch):
                driver.hear(answered(latest))
            driver.end(Verdict.of(STOPPED))

        driver = AsyncDriver(Scheduler(context.graph, run.allowance), execute)
        try:
            driver.spawn(watch())
            return await driver.start()
        finally:
            await driver.close()

    async def notify(self, run: Run) -> None:
        """Nothing to do: a driver watches its run's record, which other processes change too."""

    async def close(self) -> None:
        await cancel(list(self._driving.values()))
        if "_lock" in vars(self):
            await self._lock.release()

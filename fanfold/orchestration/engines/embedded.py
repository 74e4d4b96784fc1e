"""The embedded engine: one asyncio task drives each run. It is for one machine."""

import asyncio
import secrets
import time
from collections.abc import Coroutine
from contextvars import Context
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from filelock import FileLock

from fanfold.concurrency import Pace, cancel
from fanfold.errors import FanfoldError
from fanfold.logs import log
from fanfold.orchestration import lifecycle, validity
from fanfold.orchestration.activities.budget import Account, budgets_of
from fanfold.orchestration.activities.reuse import RunReplies
from fanfold.orchestration.engines import driver_locks
from fanfold.orchestration.records import Run
from fanfold.orchestration.scheduler.commands import Activity, End, Sleep
from fanfold.orchestration.scheduler.core import Scheduler
from fanfold.orchestration.scheduler.events import Answered, Event, Finished, Started, Woke
from fanfold.orchestration.scheduler.outcomes import Verdict
from fanfold.orchestration.stores.protocols import Store
from fanfold.tracing import span

if TYPE_CHECKING:
    from fanfold.orchestration.activities.dispatch import Activities
    from fanfold.policy.plan import Plan

STARTS_PER_ROUND = 8
NAP = 5.0
"""The loop's clock stops while a laptop sleeps, so a long wait checks the wall clock this often."""


class EmbeddedEngine:
    def __init__(self, home: Path, store: Store) -> None:
        self._home = home
        self._store = store
        self._name = secrets.token_hex(8)
        self._driving: dict[tuple[str, int], asyncio.Task[None]] = {}
        self._broken: set[str] = set()
        self._pace = Pace(STARTS_PER_ROUND)

    @cached_property
    def _lock(self) -> FileLock:
        lock = driver_locks.lock_of(self._home, self._name)
        lock.acquire()
        return lock

    @property
    def driver(self) -> str:
        return Path(self._lock.lock_file).name

    def admit(self, plan: "Plan", activities: "Activities") -> None:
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
                and driver_locks.alive(self._home, run.driver)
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
        def claim(latest: Run) -> Run | None:
            if not latest.is_active_in(run.epoch):
                return None
            return validity.taken_over(latest).but(driver=self.driver)

        claimed = await self._store.runs.update(run.id, claim)
        self._broken.discard(run.id)
        if claimed.driver == self._name:
            lifecycle.announce(self._store, claimed, "run_recovered")
        return claimed

    async def _drive(self, run: Run, activities: "Activities") -> None:
        with span("run", {"workflow_id": run.id, "agent": run.agent}):
            try:
                verdict = await _Driver(self._store, activities, self._pace, run).run()
            except Exception as error:
                log.error("run_broken", workflow_id=run.id, exc_info=error)
                cause = str(error) if isinstance(error, FanfoldError) else None
                verdict = Verdict.of(lifecycle.broken(cause))
            if verdict:
                await lifecycle.finish(self._store, run, verdict.fault)
        del self._driving[run.id, run.epoch]

    async def notify(self, run: Run) -> None:
        """Nothing to do: a driver watches its run's record, which other processes change too."""

    async def close(self) -> None:
        await cancel(list(self._driving.values()))
        if "_lock" in vars(self):
            self._lock.release()
            Path(self._lock.lock_file).unlink(missing_ok=True)


class _Driver:
    """Carries out one scheduler's commands, and feeds it what comes of them."""

    def __init__(self, store: Store, activities: "Activities", pace: Pace, run: Run) -> None:
        self._store = store
        self._pace = pace
        self._activities = activities
        self._run = run
        self._tasks: set[asyncio.Task[None]] = set()
        self._ended: asyncio.Future[Verdict | None] = asyncio.get_running_loop().create_future()

    async def run(self) -> Verdict | None:
        """None if the run was stopped or taken from outside."""
        run, spent = self._run, await lifecycle.spent(self._store, self._run)
        accounts = [
            Account(each, each.limit - each.units(spent)) for each in budgets_of(run.allowance)
        ]
        replies = RunReplies(self._store, run, shared=False)
        self._context = await self._activities.context(run, accounts, replies)
        self._scheduler = Scheduler(self._context.graph, self._run.allowance)
        try:
            self._spawn(self._watch())
            self._feed(Started())
            return await self._ended
        finally:
            await cancel(list(self._tasks))

    def _feed(self, event: Event) -> None:
        if self._ended.done():
            return
        for command in self._scheduler.handle(event):
            match command:
                case End(verdict):
                    self._ended.set_result(verdict)
                case Sleep():
                    self._spawn(self._sleep(command))
                case _:
                    assert isinstance(command, Activity)
                    self._spawn(self._execute(command))

    def _spawn(self, work: Coroutine[Any, Any, None]) -> None:
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._reap)

    def _reap(self, task: asyncio.Task[None]) -> None:
        self._tasks.remove(task)
        error = RuntimeError("a node canceled itself") if task.cancelled() else task.exception()
        if error and not self._ended.done():
            self._ended.set_exception(error)

    async def _execute(self, job: Activity) -> None:
        await self._pace.wait()
        # `_watch` sees another process's stop only at its next poll. Until then, this keeps us
        # from paying for results that the store would refuse.
        latest = await self._store.runs.get(self._run.id)
        if not (latest and latest.is_active_in(self._run.epoch)):
            self._let_go()
            return
        self._feed(Finished(job, await self._activities.execute(self._context, job)))

    async def _sleep(self, sleep: Sleep) -> None:
        due, left = time.time() + sleep.seconds, sleep.seconds
        while left > 0:
            await asyncio.sleep(min(left, NAP))
            left = min(left - NAP, due - time.time())
        self._feed(Woke(sleep.job))

    async def _watch(self) -> None:
        run = self._run
        while True:
            before, run = run, await self._store.runs.changed(run, timeout=60)
            if not run.is_active_in(self._run.epoch):
                break
            for request_id in run.answers.keys() - before.answers.keys():
                self._feed(Answered(run.answers[request_id].task))
        self._let_go()

    def _let_go(self) -> None:
        if not self._ended.done():
            self._ended.set_result(None)

"""All that a server does with nobody asking: triggers, recovery, notices and retention."""

import asyncio
import sys
from collections.abc import AsyncIterator, Iterator
from contextlib import AsyncExitStack, aclosing, asynccontextmanager, contextmanager

from filelock import FileLock, Timeout

from fanfold.errors import Conflict, Invalid, Problem
from fanfold.logs import log
from fanfold.orchestration.records import Run
from fanfold.orchestration.stores.sql.database import Database
from fanfold.orchestration.stores.sql.run_tables import SqliteStore
from fanfold.policy.durations import seconds
from fanfold.service import backend, notifications, webhook
from fanfold.service.app import App
from fanfold.service.coordinator import Coordinator
from fanfold.service.queues.choice import open_queue, queue_name
from fanfold.service.queues.consumer import Consumer
from fanfold.service.queues.embedded import local_database, release_all
from fanfold.service.queues.queue import Queue
from fanfold.service.tasks import Tasks, repeat
from fanfold.service.triggers.timers import Timer
from fanfold.specialists.catalog import Agent

RETENTION = "FANFOLD_RETENTION"

# Seconds. A look at a store in Azure is a request, and is paid for.
LOCAL_LOOK = 0.1
REMOTE_LOOK = 2.0
LOOKS_PER_RECOVERY = 15
PRUNE_EVERY = 3_600.0
GRACE = 3.0
"""For the turns under way at a stop. One that is then interrupted is taken again at the start."""
NOTICES_AT_ONCE = 32


@asynccontextmanager
async def background(app: App) -> AsyncIterator[None]:
    """Raises Conflict if the folder is being served, and Invalid if a setting cannot be used."""
    retention = retention_of(app)
    webhook.url(app.env)
    async with AsyncExitStack() as stack:
        database = await stack.enter_async_context(local_database(app))
        stack.enter_context(_only_server(app))
        await release_all(database)
        queues = [
            (agent, await stack.enter_async_context(aclosing(queue)))
            for agent, queue in _servable(app, database)
        ]
        turns, loops = Tasks(), Tasks()
        stack.push_async_callback(turns.stop, GRACE)
        stack.push_async_callback(loops.stop)

        loops.spawn("recovery", keep_recovering(app))
        jobs = {"notices": (_Notices(app, turns).give, _look(app))}
        if retention:
            jobs["retention"] = (lambda: prune(app, retention), min(retention, PRUNE_EVERY))
        for agent, queue in queues:
            loops.spawn(queue.name, Consumer(app, agent, queue, turns).run())
            if agent.trigger and agent.trigger.type == "timer_trigger":
                jobs[queue.name] = (
                    Timer(database, queue.name, agent.trigger.args).look,
                    LOCAL_LOOK,
                )
        for job, (step, every) in jobs.items():
            loops.spawn(job, repeat(job, step, every))
        yield


async def keep_recovering(app: App) -> None:
    await repeat("recovery", app.recover, LOOKS_PER_RECOVERY * _look(app))


def _look(app: App) -> float:
    return LOCAL_LOOK if isinstance(app.store, SqliteStore) else REMOTE_LOOK


@contextmanager
def _only_server(app: App) -> Iterator[None]:
    home = backend.home(app.root, app.env)
    lock = FileLock(home / "serve.lock", mode=0o600, blocking=False, thread_local=False)
    try:
        lock.acquire()
    except Timeout:
        raise Conflict(f"another process is already serving {home}; use it, or stop it") from None
    try:
        yield
    finally:
        lock.release()


def _servable(app: App, database: Database) -> Iterator[tuple[Agent, Queue]]:
    """A trigger that cannot be served is said so. Its messages wait, untouched."""
    for agent in app.catalog.agents.values():
        if not agent.trigger or (kind := agent.trigger.type) == "http_trigger":
            continue
        trigger = {"agent": agent.slug, "trigger": kind}
        if not queue_name(agent):
            log.warning("trigger_not_served", **trigger, error="it fires only on Azure Functions")
            continue
        try:
            app.runner.require([agent.slug])
            queue = open_queue(app.catalog, agent, database)
        except Invalid as invalid:
            log.warning("trigger_not_served", **trigger, error=str(invalid))
            continue
        log.info("trigger_served", **trigger, queue=queue.name, where=queue.where)
        yield agent, queue


class _Notices:
    def __init__(self, app: App, turns: Tasks) -> None:
        self._app = app
        self._turns = turns
        self._giving: dict[str, asyncio.Task[None]] = {}

    async def give(self) -> None:
        self._giving = {id: task for id, task in self._giving.items() if not task.done()}
        if len(self._giving) >= NOTICES_AT_ONCE:
            return
        owed = reversed(await self._app.store.runs(owed=True, limit=sys.maxsize))
        due = [run for run in owed if notifications.is_due(run) and run.id not in self._giving]
        for run in due[: NOTICES_AT_ONCE - len(self._giving)]:
            self._giving[run.id] = self._turns.spawn(f"notice of {run.id}", self._give(run))

    async def _give(self, run: Run) -> None:
        await Coordinator(self._app).notify(run)


def retention_of(app: App) -> float | None:
    if not (given := app.env.get(RETENTION, "").strip()):
        return None
    try:
        if (kept := seconds(given)) < 1:
            raise ValueError("must be a second or more; unset it to keep everything")
    except ValueError as error:
        raise Invalid(Problem("setting_invalid", RETENTION, str(error))) from None
    return kept


async def prune(app: App, older_than: float) -> None:
    if deleted := await app.prune(older_than):
        log.info("runs_pruned", runs=deleted)

"""What a server keeps going while it serves: triggers, recovery, notifications and retention."""

from collections.abc import AsyncIterator, Iterator
from contextlib import AsyncExitStack, aclosing, asynccontextmanager, contextmanager

from filelock import FileLock, Timeout

from fanfold import metrics
from fanfold.errors import Conflict
from fanfold.service.app import BaseApp
from fanfold.service.background import upkeep
from fanfold.service.background.backlog import read_backlog
from fanfold.service.background.tasks import Tasks, repeat
from fanfold.service.notify import webhook
from fanfold.service.triggers.listeners import Listeners

PRUNE_EVERY = 3_600.0
GRACE = 3.0
"""Seconds for the turns under way at a stop. The next server takes up those that are cut short."""


@asynccontextmanager
async def background(app: BaseApp) -> AsyncIterator[None]:
    """Raises Invalid for a bad setting, and Conflict if a store for one server has one already."""
    retention, store = upkeep.retention_of(app), app.store
    webhook.url(app.env)
    async with AsyncExitStack() as stack:
        if store.shared:
            await store.runs.find(limit=1)  # A server that cannot reach its store does not start.
        else:
            stack.enter_context(_only_server(app))
            await store.queues.release_all()
        turns, loops = Tasks(), Tasks()
        listeners = await stack.enter_async_context(aclosing(Listeners(app, turns)))
        stack.push_async_callback(turns.stop, GRACE)
        stack.push_async_callback(listeners.stop)
        stack.push_async_callback(loops.stop)

        stack.enter_context(metrics.reporting_backlog(lambda: read_backlog(store)))
        await listeners.update()
        app.follow_edits()
        loops.spawn("recovery", upkeep.keep_recovering(app))
        loops.spawn("edits", upkeep.keep_loading_edits(app))
        jobs = {
            "notifications": (upkeep.Notifier(app, turns).begin_due, store.poll),
            "triggers": (listeners.update, upkeep.EDITS_POLL),
        }
        if retention:
            jobs["retention"] = (lambda: upkeep.prune(app, retention), min(retention, PRUNE_EVERY))
        for job, (step, every) in jobs.items():
            loops.spawn(job, repeat(job, step, every))
        yield


@contextmanager
def _only_server(app: BaseApp) -> Iterator[None]:
    home = app.home
    home.mkdir(mode=0o700, parents=True, exist_ok=True)
    lock = FileLock(home / "serve.lock", mode=0o600, blocking=False, thread_local=False)
    try:
        lock.acquire()
    except Timeout:
        raise Conflict(f"another process is already serving {home}; use it, or stop it") from None
    try:
        yield
    finally:
        lock.release()

"""What a server keeps going while it serves: triggers, recovery, notifications and retention."""

from collections.abc import AsyncIterator, Iterator
from contextlib import AsyncExitStack, aclosing, asynccontextmanager, contextmanager

from filelock import FileLock, Timeout

from fanfold.errors import Conflict, Invalid
from fanfold.logs import log
from fanfold.orchestration.stores.protocols import Queue
from fanfold.service import webhook
from fanfold.service.app import App
from fanfold.service.background import upkeep
from fanfold.service.tasks import Tasks, repeat
from fanfold.service.triggers.consumer import Consumer
from fanfold.service.triggers.queues import open_queue, queue_name
from fanfold.service.triggers.timers import Timer
from fanfold.specialists.catalog import Agent

TIMER_POLL = 0.1
PRUNE_EVERY = 3_600.0
GRACE = 3.0
"""Seconds for the turns under way at a stop. The next server takes up those that are cut short."""


@asynccontextmanager
async def background(app: App) -> AsyncIterator[None]:
    """Raises Conflict if the folder is being served, and Invalid if a setting cannot be used."""
    retention, store = upkeep.retention_of(app), app.store
    webhook.url(app.env)
    async with AsyncExitStack() as stack:
        stack.enter_context(_only_server(app))
        await store.queues.release_all()
        queues = [
            (agent, await stack.enter_async_context(aclosing(queue)))
            for agent, queue in _servable(app)
        ]
        turns, loops = Tasks(), Tasks()
        stack.push_async_callback(turns.stop, GRACE)
        stack.push_async_callback(loops.stop)

        loops.spawn("recovery", upkeep.keep_recovering(app))
        jobs = {"notifications": (upkeep.Notifier(app, turns).begin_due, store.poll)}
        if retention:
            jobs["retention"] = (lambda: upkeep.prune(app, retention), min(retention, PRUNE_EVERY))
        for agent, queue in queues:
            loops.spawn(queue.name, Consumer(app, agent, queue, turns).run())
            if agent.trigger and agent.trigger.type == "timer_trigger":
                timer = Timer(store.timers, queue.name, agent.trigger.args)
                jobs[queue.name] = (timer.look, TIMER_POLL)
        for job, (step, every) in jobs.items():
            loops.spawn(job, repeat(job, step, every))
        yield


@contextmanager
def _only_server(app: App) -> Iterator[None]:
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


def _servable(app: App) -> Iterator[tuple[Agent, Queue]]:
    """A trigger that cannot be served is logged. Its messages wait, untouched."""
    for agent in app.catalog.agents.values():
        if not agent.trigger or (kind := agent.trigger.type) == "http_trigger":
            continue
        trigger = {"agent": agent.slug, "trigger": kind}
        if not queue_name(agent):
            log.warning("trigger_not_served", **trigger, error="it fires only on Azure Functions")
            continue
        try:
            app.runner.require([agent.slug])
            queue = open_queue(app, agent)
        except Invalid as invalid:
            log.warning("trigger_not_served", **trigger, error=str(invalid))
            continue
        log.info("trigger_served", **trigger, queue=queue.name, where=queue.where)
        yield agent, queue

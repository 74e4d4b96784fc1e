"""`fanfold worker`: does the work of runs on the Durable or the Temporal engine."""

import asyncio
from contextlib import AbstractAsyncContextManager

from fanfold.errors import Invalid, Problem
from fanfold.logs import log
from fanfold.orchestration.engines.distributed.activities import WorkerActivities
from fanfold.orchestration.engines.distributed.shutdown import GRACE
from fanfold.orchestration.engines.durable.settings import Settings
from fanfold.service import backend
from fanfold.service.app import BaseApp
from fanfold.service.background.upkeep import keep_loading_edits, keep_recovering


async def work(app: BaseApp, max_activities: int, taking_work: asyncio.Event) -> None:
    """Work until canceled. Calls in flight then get time to finish; a second cancel ends them."""
    working = worker_of(app, max_activities)
    # A worker without a model or a store would suspend every run that it touched.
    owners = (agent.policy for agent in app.catalog.agents.values() if agent.policy)
    app.runner.require({slug for policy in owners for slug in policy.agents})
    await app.store.runs.find(limit=1)

    async with working:
        engine = backend.engine_name(app.env)
        log.info("worker_started", engine=engine, max_activities=max_activities)
        taking_work.set()
        try:
            await asyncio.gather(keep_recovering(app), keep_loading_edits(app))
        finally:
            taking_work.clear()
            log.info("worker_stopping")


def worker_of(
    app: BaseApp, max_activities: int, grace: float = GRACE
) -> AbstractAsyncContextManager[None]:
    """It takes work from its entry to its exit."""
    if (engine := backend.engine_name(app.env)) == "embedded":
        message = "a worker serves another engine; set temporal or durable, or use `fanfold serve`"
        raise Invalid(Problem("setting_invalid", "FANFOLD_ENGINE", message))
    activities = WorkerActivities(app.store, app.activities)
    if engine == "temporal":
        from fanfold.orchestration.engines.temporal import worker as temporal
        from fanfold.orchestration.engines.temporal.connection import TemporalConnection

        return temporal.working(TemporalConnection(app.env), activities, max_activities, grace)
    from fanfold.orchestration.engines.durable import worker as durable
    from fanfold.orchestration.engines.durable.connection import Connection

    connection = Connection(Settings.of(app.env))
    return durable.working(connection, activities.functions, max_activities, grace)

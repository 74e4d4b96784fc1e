"""`fanfold worker`: does the work of runs on the Durable engine."""

import asyncio

from fanfold.errors import Invalid, Problem
from fanfold.logs import log
from fanfold.orchestration.engines.durable.settings import Settings
from fanfold.service import backend
from fanfold.service.app import App
from fanfold.service.background.upkeep import keep_loading_edits, keep_recovering


async def work(app: App, max_activities: int) -> None:
    """Until canceled. Calls in flight then get a while to finish; a second cancel ends them."""
    if backend.engine_name(app.env) != "durable":
        message = "a worker serves the durable engine; set it to durable, or use `fanfold serve`"
        raise Invalid(Problem("setting_invalid", "FANFOLD_ENGINE", message))
    from fanfold.orchestration.engines.durable.connection import Connection
    from fanfold.orchestration.engines.durable.hub_activities import DurableActivities
    from fanfold.orchestration.engines.durable.worker import working

    connection = Connection(Settings.of(app.env))
    # A worker without a model or a store would suspend every run that it touched.
    owners = (agent.policy for agent in app.catalog.agents.values() if agent.policy)
    app.runner.require({slug for policy in owners for slug in policy.agents})
    await app.store.runs.find(limit=1)

    functions = DurableActivities(app.store, app.activities).functions
    async with working(connection, functions, max_activities):
        log.info("worker_started", hub=connection.settings.hub, max_activities=max_activities)
        await asyncio.gather(keep_recovering(app), keep_loading_edits(app))

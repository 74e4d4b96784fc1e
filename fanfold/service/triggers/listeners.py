"""The loops that serve an app's queue and timer triggers."""

from contextlib import AsyncExitStack, aclosing

from fanfold.errors import Invalid
from fanfold.logs import log
from fanfold.service.app import BaseApp
from fanfold.service.background.tasks import Tasks, repeat
from fanfold.service.triggers import firing
from fanfold.service.triggers.consumer import Consumer
from fanfold.service.triggers.queues import open_queue, queue_name
from fanfold.service.triggers.timers import Timer
from fanfold.specialists.catalog import Agent, Catalog, Trigger

TIMER_POLL = 0.1


class Listeners:
    def __init__(self, app: BaseApp, turns: Tasks) -> None:
        self._app = app
        self._turns = turns
        self._catalog: Catalog | None = None
        self._served: dict[str, tuple[Trigger, Tasks]] = {}
        self._queues = AsyncExitStack()

    async def update(self) -> None:
        """Serve today's triggers. One that an edit has not changed goes on undisturbed."""
        if self._catalog is self._app.catalog:
            return
        self._catalog = catalog = self._app.catalog
        for slug, (trigger, loops) in list(self._served.items()):
            if slug not in catalog.agents or catalog.agents[slug].trigger != trigger:
                await loops.stop()
                del self._served[slug]
        for slug, agent in catalog.agents.items():
            if agent.trigger and agent.trigger.type != "http_trigger" and slug not in self._served:
                await self._serve(agent, agent.trigger)

    async def _serve(self, agent: Agent, trigger: Trigger) -> None:
        """A trigger that cannot be served is logged. Its messages wait, untouched."""
        which = {"agent": agent.slug, "trigger": trigger.type}
        if not queue_name(agent):
            log.warning("trigger_not_served", **which, error="it fires only on Azure Functions")
            return
        try:
            firing.require(self._app, agent.slug)
            queue = await self._queues.enter_async_context(aclosing(open_queue(self._app, agent)))
        except Invalid as invalid:
            log.warning("trigger_not_served", **which, error=str(invalid))
            return
        log.info("trigger_served", **which, queue=queue.name, where=queue.where)
        self._served[agent.slug] = trigger, (loops := Tasks())
        loops.spawn(queue.name, Consumer(self._app, agent, queue, self._turns).run())
        if trigger.type == "timer_trigger":
            timer = Timer(self._app.store.timers, queue.name, trigger.args)
            loops.spawn(queue.name, repeat(queue.name, timer.look, TIMER_POLL))

    async def stop(self) -> None:
        """Take no more messages. The queues stay open for the turns that are under way."""
        for _, loops in self._served.values():
            await loops.stop()

    async def aclose(self) -> None:
        await self._queues.aclose()

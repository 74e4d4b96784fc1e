"""The orchestrator's activities, and the timers that stand in for a server's background work."""

from collections.abc import Iterator
from functools import cache, partial

from msgspec import convert

from fanfold.orchestration.engines.distributed.activities import WorkerActivities
from fanfold.orchestration.engines.distributed.messages import (
    BEGIN,
    EXECUTE,
    FINISH,
    Ending,
    Payload,
)
from fanfold.service.app import BaseApp
from fanfold.service.background import upkeep
from fanfold.service.functions.host import TRIGGER, Function, has_workflows
from fanfold.service.notify import webhook

UPKEEP = "0 */5 * * * *"
"""It only makes up for crashes and failed notifications, and each tick wakes an idle app."""
RETENTION = "0 17 * * * *"


def activity_functions(app: BaseApp) -> Iterator[Function]:
    @cache  # It waits for an invocation, because the store belongs to the loop that opens it.
    def activities() -> WorkerActivities:
        return WorkerActivities(app.store, app.activities)

    async def perform(name: str, payload: Payload) -> Payload:
        reply = await activities().functions[name](payload)
        if name == FINISH:
            await upkeep.notify(app, convert(payload, Ending).ticket.run)
        return reply

    for name in (BEGIN, EXECUTE, FINISH):
        yield Function(name, "activity_trigger", {"input_name": TRIGGER}, partial(perform, name))


def upkeep_functions(app: BaseApp) -> Iterator[Function]:
    webhook.url(app.env)  # A mistake in it stops the start.
    if has_workflows(app):
        handle = partial(_upkeep, app)
        yield Function("fanfold-upkeep", "timer_trigger", _timer(UPKEEP), handle, durable=True)
    if kept := upkeep.retention_of(app):
        yield Function(
            "fanfold-retention",
            "timer_trigger",
            _timer(RETENTION),
            lambda _: upkeep.prune(app, kept),
        )


def _timer(schedule: str) -> dict[str, object]:
    return {"arg_name": TRIGGER, "schedule": schedule, "use_monitor": False}


async def _upkeep(app: BaseApp, _: object) -> None:
    try:
        await app.recover()
    finally:
        await upkeep.notify_all(app)

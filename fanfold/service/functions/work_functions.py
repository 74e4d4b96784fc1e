"""The orchestrator's activities, and the timers that stand in for a server's background work."""

import asyncio
import sys
from collections.abc import Iterator
from functools import cache, partial

from msgspec import convert

from fanfold.orchestration.engines.durable.activities import DurableActivities
from fanfold.orchestration.engines.durable.messages import BEGIN, EXECUTE, FINISH, Payload, Verdict
from fanfold.service import notifications, webhook
from fanfold.service.background import upkeep
from fanfold.service.coordinator import Coordinator
from fanfold.service.functions.hosted import TRIGGER, Function, HostedApp
from fanfold.service.tasks import report

UPKEEP = "0 */5 * * * *"
"""It only makes up for crashes and failed notices, and each tick wakes an idle app."""
RETENTION = "0 17 * * * *"


def activity_functions(app: HostedApp) -> Iterator[Function]:
    @cache  # At the first invocation: the store belongs to the loop that invokes.
    def activities() -> DurableActivities:
        return DurableActivities(app.store, app.activities)

    async def perform(name: str, payload: Payload) -> Payload:
        reply = await activities().functions[name](payload)
        if name == FINISH:
            await _notify(app, convert(payload, Verdict).ticket.run)
        return reply

    for name in (BEGIN, EXECUTE, FINISH):
        yield Function(name, "activity_trigger", {"input_name": TRIGGER}, partial(perform, name))


async def _notify(app: HostedApp, run_id: str) -> None:
    """What cannot be told now stays owed."""
    try:
        if (run := await app.store.run(run_id)) and notifications.is_due(run):
            await Coordinator(app).notify(run)
    except Exception as error:
        report(f"notice of {run_id}", error)


def upkeep_functions(app: HostedApp) -> Iterator[Function]:
    webhook.url(app.env)  # A mistake in it stops the start.
    if app.has_workflows:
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


async def _upkeep(app: HostedApp, _: object) -> None:
    try:
        await app.recover()
    finally:
        owed = await app.store.runs(owed=True, limit=sys.maxsize)
        while owed:
            oldest = [owed.pop() for _ in owed[: upkeep.NOTICES_AT_ONCE]]
            await asyncio.gather(*(_notify(app, run.id) for run in oldest))

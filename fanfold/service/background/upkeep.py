"""What hosts keep doing by themselves: recovery, notifications, retention and loading edits."""

import asyncio
import sys

from fanfold.errors import Invalid, Problem
from fanfold.logs import log
from fanfold.orchestration.records import Run
from fanfold.policy.durations import seconds
from fanfold.service.app import BaseApp
from fanfold.service.background.tasks import Tasks, repeat, report
from fanfold.service.chat.coordinator import Coordinator
from fanfold.service.notify import notifications

RETENTION = "FANFOLD_RETENTION"
POLLS_PER_RECOVERY = 15
EDITS_POLL = 1.0
NOTIFICATIONS_AT_ONCE = 32


async def keep_recovering(app: BaseApp) -> None:
    await repeat("recovery", app.recover, POLLS_PER_RECOVERY * app.store.poll)


async def keep_loading_edits(app: BaseApp) -> None:
    async def look() -> None:
        app.take_up_edits()

    app.follow_edits()
    await repeat("edits", look, EDITS_POLL)


async def notify(app: BaseApp, run_id: str) -> None:
    """Give a run's notification if it is due. What cannot be given now stays owed."""
    try:
        if (run := await app.look_up(run_id)) and notifications.is_due(run):
            await Coordinator(app).notify(run)
    except Exception as error:
        report(f"notification of {run_id}", error)


async def notify_all(app: BaseApp) -> None:
    """Give the notifications that are due, and wait for them."""
    due = await _due(app)
    for start in range(0, len(due), NOTIFICATIONS_AT_ONCE):
        some = due[start : start + NOTIFICATIONS_AT_ONCE]
        await asyncio.gather(*(notify(app, run.id) for run in some))


class Notifier:
    """Gives notifications for a server, where a slow one must not hold up those that come later."""

    def __init__(self, app: BaseApp, turns: Tasks) -> None:
        self._app = app
        self._turns = turns
        self._giving: dict[str, asyncio.Task[None]] = {}

    async def begin_due(self) -> None:
        self._giving = {id: task for id, task in self._giving.items() if not task.done()}
        if room := NOTIFICATIONS_AT_ONCE - len(self._giving):
            for run in [run for run in await _due(self._app) if run.id not in self._giving][:room]:
                self._giving[run.id] = self._turns.spawn("notification", notify(self._app, run.id))


async def _due(app: BaseApp) -> list[Run]:
    """Oldest first."""
    owed = await app.store.runs.find(owed=True, limit=sys.maxsize)
    return [run for run in reversed(owed) if notifications.is_due(run)]


def retention_of(app: BaseApp) -> float | None:
    if not (setting := app.env.get(RETENTION, "").strip()):
        return None
    try:
        if (kept := seconds(setting)) < 1:
            raise ValueError("must be a second or more; unset it to keep everything")
    except ValueError as error:
        raise Invalid(Problem("setting_invalid", RETENTION, str(error))) from None
    return kept


async def prune(app: BaseApp, older_than: float) -> None:
    if deleted := await app.prune(older_than):
        log.info("runs_pruned", runs=deleted)

"""Telling of a stopped run, once. The run's own record holds the lease and counts the tries."""

import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any

from msgspec.structs import replace

from fanfold import limits
from fanfold.errors import Failure, NotFound
from fanfold.logs import correlated, log
from fanfold.orchestration.records import Delivery, Message, Run
from fanfold.service.background.leases import renewing
from fanfold.service.notify import webhook
from fanfold.service.runs import Runs

LEASE = 10.0
"""Seconds until a notification that a dead process was giving is given by another."""
FIRST_DELAY = 1.0
LONGEST_DELAY = 600.0
_SEE_LOG = "The server's log has the cause."

Teller = Callable[[Run, bool], Awaitable[None]]
"""A function that is given the run, and whether this try is the last."""


def summary(run: Run) -> str:
    told = run.status.lower()
    if run.summary:
        counts = run.summary.counts
        told += f"; {counts.completed} of {counts.total} nodes completed"
        told += f", {counts.failed} failed" if counts.failed else ""
    if fault := run.fault:
        told += f"; {fault.code}" + (f" at {fault.node_id}" if fault.node_id else "")
    return f"{told}."


def message(run: Run) -> Message:
    text = (
        "<workflow-notification>\n"
        f"<workflow-id>{run.id}</workflow-id>\n"
        f"<status>{run.status}</status>\n"
        f"<summary>{summary(run)}</summary>\n"
        "</workflow-notification>\n"
        "Call get_workflow_status, then tell the user the outcome and anything that is missing."
    )
    return Message("user", text, notification=f"{run.id}:{run.stop_id}")


def is_due(run: Run) -> bool:
    return run.owed and delivery_of(run).due <= time.time()


def delivery_of(run: Run) -> Delivery:
    """A run that is resumed and stops again owes a new notification."""
    return (
        run.delivery if run.delivery and run.delivery.stop == run.stop_id else Delivery(run.stop_id)
    )


async def deliver(runs: Runs, run: Run, tell_session: Teller) -> None:
    async def tell_operator(run: Run, _: bool) -> None:
        await webhook.tell_of(runs.env, run)

    with suppress(NotFound), correlated(workflow_id=run.id):  # It may have been pruned.
        if claimed := await _claim(runs, run.id):
            await _tell(runs, claimed, {"operator": tell_operator, "session": tell_session})


async def _claim(runs: Runs, run_id: str) -> Run | None:
    won = False

    def claim(run: Run) -> Run | None:
        nonlocal won
        if not (won := is_due(run)):
            return None
        so_far = delivery_of(run)
        return run.but(delivery=replace(so_far, tries=so_far.tries + 1, due=time.time() + LEASE))

    run = await runs.store.runs.update(run_id, claim)
    return run if won else None


async def _tell(runs: Runs, run: Run, tellers: dict[str, Teller]) -> None:
    claim = delivery_of(run)
    told, last_try = claim.told, claim.tries >= limits.NOTIFICATION_TRIES
    failed = claim.error

    async def note(wait: float, **changes: Any) -> None:
        delivery = replace(claim, told=told, error=failed, due=time.time() + wait)

        def change(latest: Run) -> Run | None:
            ours = latest.notification == "owed" and latest.stop_id == run.stop_id
            return latest.but(delivery=delivery, **changes) if ours else None

        await runs.store.runs.update(run.id, change)

    delay = 0.0  # If this process is stopped meanwhile, the next goes on at once.
    try:
        async with renewing(lambda: note(LEASE), LEASE):
            for whom in sorted(tellers.keys() - told):
                try:
                    await tellers[whom](run, last_try)
                    told |= {whom}
                except Exception as error:
                    event = "notification_abandoned" if last_try else "notification_delayed"
                    log.warning(event, to=whom, tries=claim.tries, error=str(error))
                    if whom == "session":
                        failed = str(error) if isinstance(error, Failure) else _SEE_LOG
        delay = min(FIRST_DELAY * 3 ** (claim.tries - 1), LONGEST_DELAY)
    finally:
        finished = told == tellers.keys() or (last_try and delay > 0)
        await note(delay, notification="given" if finished else "owed")

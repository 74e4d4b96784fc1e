"""How a run's record moves between statuses. Each move is one atomic change in the store."""

import time
from collections import defaultdict
from typing import Any

from fanfold.codes import Code
from fanfold.errors import Conflict
from fanfold.orchestration.progress import TaskProgress, progress, summarize
from fanfold.orchestration.records import Allowance, Fault, Run, Status
from fanfold.orchestration.scheduler.commands import Outcome
from fanfold.orchestration.stores.protocols import Store

INTERRUPTED = Fault(Code.INTERRUPTED, None, "the run was interrupted; resume it", "suspend")


def broken(cause: str | None) -> Fault:
    return Fault(Code.ENGINE_FAILED, None, cause or "the engine failed", "suspend")


def announce(store: Store, run: Run, event: str, **fields: Any) -> None:
    level = "error" if run.status == "Failed" else "info"
    entry = {"event": event, "workflow_id": run.id, "agent": run.agent, "status": run.status}
    store.log(run.id, entry | fields | {"time": time.time(), "level": level})


async def stop(
    store: Store, run: Run, status: Status, *, fault: Fault | None = None, reason: str | None = None
) -> Run:
    """Stop `run`, unless its status or epoch has changed since it was read."""
    stopped = run.but(status=status, fault=fault, reason=reason)
    summary = summarize(await progress(store, stopped))

    def change(latest: Run) -> Run | None:
        if (latest.status, latest.epoch) != (run.status, run.epoch):
            return None
        return latest.but(status=status, fault=fault, reason=reason, summary=summary, driver=None)

    latest = await store.update_run(run.id, change)
    if (latest.status, latest.epoch) == (status, run.epoch):
        announce(store, latest, "run_stopped", code=fault and fault.code)
    return latest


async def finish(store: Store, run: Run, outcome: Outcome) -> Run:
    """Record the scheduler's verdict on the epoch that `run` was read at."""
    if not (fault := outcome.fault):
        return await stop(store, run, "Completed")
    status: Status = "Suspended" if fault.severity == "suspend" else "Failed"
    return await stop(store, run, status, fault=fault)


async def spent(store: Store, run: Run) -> int:
    return summarize(await progress(store, run)).usage.total_tokens


async def reopen(store: Store, run: Run, allowance: Allowance, driver: str | None) -> Run:
    """Begin a new epoch, in which what failed is tried again."""
    tasks = await progress(store, run)
    if run.status == "Terminated":
        raise Conflict(f"{run.id} was terminated, which is final; start a new run")
    if run.status == "Completed" and all(task.succeeded for task in tasks):
        raise Conflict(f"{run.id} is complete, and has nothing to resume")
    reopened = _in_doubt(run, tasks)

    def change(latest: Run) -> Run:
        if (latest.status, latest.epoch) != (run.status, run.epoch):
            raise Conflict(f"{run.id} became {latest.status} meanwhile")
        return latest.but(
            status="Running",
            epoch=run.epoch + 1,
            resumed=run.epoch + 1,
            reopened=reopened,
            allowance=allowance,
            driver=driver,
            fault=None,
            reason=None,
            summary=None,
            notice="unwanted" if latest.notice == "unwanted" else "owed",
        )

    latest = await store.update_run(run.id, change)
    announce(store, latest, "run_resumed")
    return latest


def _in_doubt(run: Run, tasks: list[TaskProgress]) -> frozenset[str]:
    """Everything downstream of work that is to be done again."""
    dependants = defaultdict(list)
    for task in tasks:
        for name in task.vertex.inputs:
            dependants[name].append(task.vertex.id)
    frontier = [task.vertex.id for task in tasks if not task.succeeded]
    doubted = {task.vertex.id for task in tasks if not task.node} & run.reopened
    while frontier:
        found = set(dependants.pop(frontier.pop(), ()))
        doubted |= found
        frontier += found
    return frozenset(doubted)

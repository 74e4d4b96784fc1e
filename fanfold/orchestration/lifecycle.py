"""How a run's record moves between statuses. Each move is one atomic change in the store."""

import time
from copy import copy
from typing import Any

from msgspec.structs import replace

from fanfold import limits
from fanfold.codes import Code
from fanfold.errors import Conflict, Failure, NotFound
from fanfold.inputs import Omissions
from fanfold.orchestration import validity
from fanfold.orchestration.progress import TaskProgress, read_progress, summarize
from fanfold.orchestration.records import Allowance, Fault, Graph, Run, RunState, Vertex
from fanfold.orchestration.stores.protocols import Store
from fanfold.usage import Usage
from fanfold.values import encode

INTERRUPTED = Fault.of(Failure(Code.INTERRUPTED, "the run was interrupted; resume it"))
ORPHANED = Fault.of(Failure(Code.INTERRUPTED, "the program that was reading it has died"))
NAMES_IN_AN_ENTRY = 50


def broken(cause: str | None) -> Fault:
    return Fault.of(Failure(Code.ENGINE_FAILED, cause or "the engine failed"))


def announce(store: Store, run: Run, event: str, **fields: Any) -> None:
    level = "error" if run.status == "Failed" else "info"
    entry = {"event": event, "workflow_id": run.id, "agent": run.agent, "status": run.status}
    store.logs.append(run.id, entry | fields | {"time": time.time(), "level": level})


def announce_start(store: Store, run: Run, omissions: Omissions) -> None:
    previous = run.series and run.series.previous
    announce(store, run, "run_started", **({"takes_over_from": previous} if previous else {}))
    for reason, names in omissions.left_out.items():
        for start in range(0, len(names), NAMES_IN_AN_ENTRY):
            some = names[start : start + NAMES_IN_AN_ENTRY]
            announce(store, run, "input_left_out", reason=reason, names=some)
    for row in omissions.failed:
        announce(store, run, "input_row_failed", code=row.code, message=row.message)


async def stop(
    store: Store,
    run: Run,
    status: RunState,
    *,
    fault: Fault | None = None,
    reason: str | None = None,
) -> Run:
    """Stop `run`, unless its status or epoch has changed since it was read."""
    from fanfold import metrics  # OpenTelemetry's import would slow `fanfold status`.

    stopped = run.but(status=status, fault=fault, reason=reason)
    summary = summarize(run, await read_progress(store, stopped))

    def change(latest: Run) -> Run | None:
        if (latest.status, latest.epoch) != (run.status, run.epoch):
            return None
        latest = latest.but(stopped=latest.ended or time.time(), driver=None)
        return latest.but(status=status, fault=fault, reason=reason, summary=summary)

    latest = await store.runs.update(run.id, change)
    if (latest.status, latest.epoch) == (status, run.epoch):
        announce(store, latest, "run_stopped", code=fault and fault.code)
        metrics.run_stopped(status, fault.code if fault else None)
    return latest


async def finish(store: Store, run: Run, fault: Fault | None) -> Run:
    """Record how the epoch that `run` was read at has ended."""
    # Runs are what adds replies, so this keeps expired ones from piling up, even with no server.
    await store.replies.delete(time.time() - limits.REUSE_SECONDS)
    if not fault:
        return await stop(store, run, "Completed")
    status: RunState = "Suspended" if fault.severity == "suspend" else "Failed"
    return await stop(store, run, status, fault=fault)


async def spent(store: Store, run: Run) -> Usage:
    """A batch that is out counts as the most that it can take."""
    usage, latest = (
        summarize(run, await read_progress(store, run)).usage,
        await store.runs.get(run.id),
    )
    for batch in (latest or run).batches:
        usage.add(batch.reserved if batch.is_out else Usage())
    return usage


async def charge(store: Store, run_id: str, usage: Usage) -> None:
    """Add a coordinator's turn to the run's bill. It does not count against the budget."""

    def change(run: Run) -> Run:
        total = copy(usage)
        total.add(run.coordinator_usage or Usage())
        return run.but(coordinator_usage=total)

    await store.runs.update(run_id, change)


async def resume(
    store: Store, run: Run, today: Graph, allowance: Allowance, driver: str | None
) -> Run:
    """`today` is the plan's graph under today's policy."""
    tasks = await read_progress(store, run)
    if run.status == "Terminated":
        raise Conflict(f"{run.id} was terminated, which is final; start a new run")
    if run.status == "Completed" and all(task.succeeded for task in tasks):
        raise Conflict(f"{run.id} is complete, and has nothing to resume")
    # The stored dependencies stay, because the run's digests were made from them.
    pairs = zip(tasks, today, strict=True)
    graph = [_as_today(task.vertex, now) for task, now in pairs]
    await store.documents.put(run.id, "graph", encode(graph))

    def change(latest: Run) -> Run:
        if (latest.status, latest.epoch) != (run.status, run.epoch):
            raise Conflict(f"{run.id} became {latest.status} meanwhile")
        return resumed(latest, tasks).but(allowance=allowance, driver=driver)

    latest = await store.runs.update(run.id, change)
    announce(store, latest, "run_resumed")
    return latest


def _as_today(stored: Vertex, today: Vertex) -> Vertex:
    has_all_items = not stored.source or stored.source in stored.needs
    settings = {"delays": today.delays, "pool": today.pool, "pack": today.pack}
    return replace(stored, **settings, batched=today.batched and has_all_items)


async def delete_if_idle(store: Store, run: Run, since: float) -> bool:
    """Delete a run that has been stopped since then. Nothing can resume it once this begins."""

    def claim(latest: Run) -> Run | None:
        if latest.active or latest.updated >= since:
            return None
        return latest.but(
            status="Terminated", reason="pruned", notification="unwanted", deleting=True
        )

    try:
        if claim(run):
            run = await store.runs.update(run.id, claim)
    except NotFound:
        return False
    if run.deleting:
        await store.runs.delete(run.id)
    return run.deleting


def resumed(run: Run, tasks: list[TaskProgress]) -> Run:
    graph = tuple(task.vertex for task in tasks)
    unfinished = (task.vertex.id for task in tasks if not task.succeeded)
    unstarted = (task.vertex.id for task in tasks if not task.node)
    now = time.time()
    return validity.resumed(run, graph, unfinished, unstarted).but(
        status="Running",
        fault=None,
        reason=None,
        summary=None,
        stopped=None,
        pauses=(*run.pauses, (run.ended or now, now)),
        crashing_nodes=0,
        notification="unwanted" if run.notification == "unwanted" else "owed",
    )

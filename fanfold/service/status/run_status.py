"""Reading a run's status from the store, and what a front can tell from it."""

import time
from collections.abc import Callable
from datetime import UTC, datetime
from typing import Any, cast

from msgspec import to_builtins

from fanfold.codes import Code, remedy_for
from fanfold.envelopes import answer_of
from fanfold.orchestration import records
from fanfold.orchestration.activities.collections import Results, preview, read_omissions
from fanfold.orchestration.node_id import NodeId
from fanfold.orchestration.progress import (
    TaskProgress,
    batches_out,
    open_questions,
    read_progress,
    shown,
    summarize,
    unmapped_failures,
)
from fanfold.orchestration.records import Batch, Fault, Node, Run
from fanfold.orchestration.stores.protocols import Store
from fanfold.orchestration.validity import is_current_item
from fanfold.service.status import azure_status
from fanfold.service.status.approvals import not_approved
from fanfold.service.status.types import (
    BatchStatus,
    Counts,
    Error,
    Missing,
    Pending,
    Progress,
    Rounds,
    Status,
    Summary,
    TaskStatus,
)

MISSING_LISTED = 100

Link = Callable[[str], str]
"""Where a task's whole result can be fetched."""


def timestamp(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).isoformat(timespec="milliseconds")


def error_of(fault: Fault | None) -> Error | None:
    if not fault:
        return None
    error: Error = {"code": fault.code, "node_id": fault.node_id, "message": fault.message}
    return {**error, "needed": fault.needed} if fault.needed else error


async def read_summary(store: Store, run: Run) -> Summary:
    """A run that has stopped keeps its totals, so listing it reads no nodes."""
    # A stop from outside is stored while nodes still end, so the totals kept then fall short.
    from_outside = run.reason or (run.fault and run.fault.code == Code.INTERRUPTED)
    if run.summary and not from_outside:
        return _summary(run, run.summary, waiting=False)
    tasks = await read_progress(store, run)
    return _summary(run, summarize(run, tasks), waiting=bool(_pending(run, tasks)))


def title_of(run: Run) -> str:
    """Format version 1 kept no titles."""
    return run.title or run.workflow or f"Run {run.id[:8]}"


def _summary(run: Run, totals: records.Totals, *, waiting: bool) -> Summary:
    trial = run.trial
    return {
        "workflow_id": run.id,
        "runtime_status": run.status,
        "agent": run.agent,
        "owner_kind": run.owner_kind,
        "workflow": run.workflow,
        "title": title_of(run),
        "input_outline": run.input,
        "input_file": run.file,
        "created_time": timestamp(run.created),
        "last_updated_time": timestamp(run.updated),
        "seconds": run.ended and run.seconds(run.created, run.ended),
        "paused_seconds": round(sum(until - since for since, until in run.pauses), 3),
        "trial": {"items": trial.items, "untried": list(trial.untried)} if trial else None,
        "counts": to_builtins(totals.counts),
        "partial": run.status == "Completed" and totals.counts.failed > 0,
        "waiting": waiting,
        "usage": to_builtins(totals.usage),
        "coordinator_usage": to_builtins(run.coordinator_usage),
        "error": error_of(run.fault),
    }


def progress_of(run: Run, tasks: list[TaskProgress], batches: list[Batch]) -> Progress:
    pending = _pending(run, tasks)
    used = {name for task in tasks for name in task.vertex.inputs}
    states = {task.vertex.id: task.state for task in tasks}
    return {
        **_summary(run, summarize(run, tasks), waiting=bool(pending)),
        "remedy": remedy_for(run.fault.code) if run.fault else None,
        "reason": run.reason,
        "max_tokens": run.allowance.tokens,
        "max_cost": run.allowance.cost,
        "max_parallelism": run.allowance.slots,
        "economy": run.allowance.economy,
        "pending": pending,
        "not_approved": not_approved(tasks),
        "batches": [_batch(each) for each in batches],
        "tasks": [
            _task(run, task, _rounds(task, tasks, states), final=task.vertex.id not in used)
            for task in shown(tasks)
        ],
    }


def _rounds(task: TaskProgress, tasks: list[TaskProgress], states: dict[str, Any]) -> Rounds | None:
    if task.vertex.type != "repeat":
        return None
    gates = next(each.vertex.needs for each in tasks if each.vertex.id == task.vertex.id)
    *before, last = (states[gate] == "completed" for gate in gates)
    return {"begun": sum(before), "max_rounds": len(before), "ran_out": last}


def _batch(batch: Batch) -> BatchStatus:
    return {
        "task": batch.task,
        "model": batch.model,
        "id": batch.id,
        "requests": batch.lines,
        "done": batch.done,
        "held_back": batch.held_back,
        "sent_time": timestamp(batch.sent),
    }


def _pending(run: Run, tasks: list[TaskProgress]) -> list[Pending]:
    questions = open_questions(run, (task.node for task in tasks if task.node))
    return cast(list[Pending], to_builtins(questions))


def _task(run: Run, task: TaskProgress, rounds: Rounds | None, *, final: bool) -> TaskStatus:
    vertex, node = task.vertex, task.node
    cost, seconds_left = _outlook(run, task)
    return {
        "id": vertex.id,
        "type": vertex.type,
        "shape": vertex.shape,
        "target": vertex.target,
        "needs": list(vertex.needs),
        "source": vertex.source,
        "final": final,
        "grouped": vertex.grouped,
        "pool": vertex.pool,
        "state": task.state,
        "partial": task.partial,
        "counts": to_builtins(task.counts),
        "usage": to_builtins(task.usage),
        "items": task.width,
        "bytes": task.size,
        "levels": [{"task": name, "calls": level.calls} for name, level in task.levels.items()],
        "started": node.started if node else None,
        "ended": node.ended if node else None,
        "seconds": node.worked + run.seconds(node.started, node.ended)
        if node and node.ended
        else None,
        "due": node.due if node else None,
        "projected_cost": cost,
        "seconds_left": seconds_left,
        "rounds": rounds,
    }


def _outlook(run: Run, task: TaskProgress) -> tuple[float | None, float | None]:
    """A running map's whole cost and its time left, if the rest goes as its ended items did."""
    counts, node = task.counts, task.node
    # Until as many have ended as are running, the quick ones would stand for all.
    if not (node and task.state == "running" and counts.ended >= max(counts.running, 1)):
        return None, None
    worked, cost = node.worked + run.seconds(node.started, time.time()), task.usage.cost
    growth = counts.total / counts.ended
    return cost and cost * growth, round(worked * (growth - 1), 1)


async def read_status(
    store: Store, run: Run, *, inline: float, link: Link | None, final: bool
) -> Status:
    tasks = await read_progress(store, run)
    progress = progress_of(run, tasks, await batches_out(store, run))
    wanted = [
        status
        for task, status in zip(shown(tasks), progress["tasks"], strict=True)
        if task.has_result and (status["final"] or not final)
    ]
    if progress["trial"] and run.status == "Completed":
        # It needs Pydantic, which is slow to import.
        from fanfold.service.estimates.trials import project

        progress["trial"]["projection"] = await project(store, run, tasks)
    stored = Results(store, run, tuple(task.vertex for task in tasks))
    results = await _results(stored, wanted, inline, link)
    return {
        **progress,
        "custom_status": azure_status.custom_status(progress),
        "missing": await _missing(store, run, tasks),
        "output": {"results": results, **azure_status.ending(progress)},
    }


async def _results(
    stored: Results, tasks: list[TaskStatus], room: float, link: Link | None
) -> dict[str, Any]:
    """The final tasks get the room first."""
    results: dict[str, Any] = dict.fromkeys(task["id"] for task in tasks)
    for task in sorted(tasks, key=lambda task: not task["final"]):
        name, size = task["id"], task["bytes"]
        if size <= room:
            room -= size
            results[name] = await stored.whole(name)
        else:
            task["omitted"] = True
            results[name] = {"omitted": True, "bytes": size} | (
                {"href": link(name)} if link else {}
            )
    return results


async def _missing(store: Store, run: Run, tasks: list[TaskProgress]) -> list[Missing]:
    missing, failed = list[Missing](), list[Node]()
    if unmapped_failures(run, tasks):
        for row in (await read_omissions(store, run)).failed[:MISSING_LISTED]:
            name, item = str(NodeId("input", row.index)), preview(row.source)
            missing.append({"node_id": name, "code": row.code, "item": item})
    for task in tasks:
        room = MISSING_LISTED - len(missing) - len(failed)
        if (node := task.node) and task.counts.failed and room:
            if node.width is None:
                failed.append(node)
            else:
                span = range(node.width)
                items = await store.nodes.items(run.id, node.task, span, state="failed", limit=room)
                failed += (item for item in items if is_current_item(run, node, item))
    return missing + [
        {"node_id": str(node.id), "code": node.fault.code, "item": node.item}
        for node in failed
        if node.fault
    ]


# What a caller reads from a status when it knows nothing of the run's tasks.


def ended(counts: Counts) -> int:
    return counts["completed"] + counts["failed"] + counts["skipped"]


def standing(run: Summary) -> str:
    """The run's state in one word. A run with anything missing is never called completed."""
    if run["waiting"]:
        return "waiting"
    if run["trial"] and run["runtime_status"] == "Completed":
        return "trial"
    return "partial" if run["partial"] else run["runtime_status"].lower()


def why_unfinished(run: Progress) -> Error | None:
    """The error, or the reason, of a run that stopped before its end."""
    if run["runtime_status"] in ("Running", "Completed"):
        return None
    stopped: Error = {
        "code": f"workflow_{standing(run)}",
        "node_id": None,
        "message": run["reason"],
    }
    return run["error"] or stopped


def final_result(run: Status) -> Any:
    """A completed run's final result, or several by task. A specialist's is its data or text."""
    if run["runtime_status"] != "Completed":
        return None
    found, final = run["output"]["results"], (task for task in run["tasks"] if task["final"])
    results = {task["id"]: answer_of(task["type"], found[task["id"]]) for task in final}
    return results if len(results) > 1 else next(iter(results.values()))

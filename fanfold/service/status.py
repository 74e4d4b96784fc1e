"""A run's status, as every front gets it. It is plain JSON data, so fronts only pick and reword.

`Summary` is what a list shows. `Progress` adds the tasks, and `Status` adds the results.
"""

import time
from collections.abc import Callable
from datetime import UTC, datetime
from typing import Any, Literal, NotRequired, cast

from msgspec import to_builtins

# Pydantic describes these types for OpenAPI, and before Python 3.12 it needs this TypedDict.
from typing_extensions import TypedDict

from fanfold.codes import Code, remedy_for
from fanfold.orchestration import records
from fanfold.orchestration.activities.collections import Results
from fanfold.orchestration.progress import (
    TaskProgress,
    TaskState,
    open_questions,
    read_progress,
    summarize,
)
from fanfold.orchestration.records import Fault, Node, Run, RunState
from fanfold.orchestration.stores.protocols import Store
from fanfold.orchestration.validity import is_current_item
from fanfold.service.projection import Projection

MISSING_LISTED = 100

Link = Callable[[str], str]
"""Where a task's whole result can be fetched."""


class Counts(TypedDict):
    total: int
    completed: int
    failed: int
    skipped: int
    running: int


class Usage(TypedDict):
    """What model requests took and cost, and what reusing replies saved."""

    input_tokens: int
    output_tokens: int
    total_tokens: int
    cost: float | None
    cached_tokens: int
    reasoning_tokens: int
    tool_mistakes: int
    bought_replies: int
    reused_replies: int
    saved_tokens: int
    saved_cost: float | None
    unpriced_models: list[str]
    """The models that make `cost` unknown."""


class Error(TypedDict):
    code: str
    node_id: str | None
    message: str | None


class Missing(TypedDict):
    node_id: str
    code: str
    item: str | None


class Pending(TypedDict):
    request_id: str
    node_id: str
    prompt: str
    response_schema: dict[str, Any]
    to_refuse: NotRequired[str]


class Level(TypedDict):
    """One level of a reduce."""

    task: str
    calls: int


class TaskStatus(TypedDict):
    """How far one task of a run has come."""

    id: str
    type: str
    shape: Literal["single", "map", "tree"]
    target: str | None
    needs: list[str]
    source: str | None
    final: bool
    """No other task uses it, so it is what the run was for."""
    grouped: bool
    """It is a reduce with `group_by`: a map whose items are groups."""
    pool: int
    """Tasks of one pool share the run's slots."""
    state: TaskState
    partial: bool
    """It has completed, but some of its items failed."""
    counts: Counts
    usage: Usage
    items: int | None
    bytes: int
    """About how large its result is."""
    levels: list[Level]
    started: float | None
    ended: float | None
    seconds: float | None
    """How long it took, less the time in which the run was stopped."""
    due: float | None
    projected_cost: float | None
    """Of a running map, once it is under way: what all its items will have cost."""
    seconds_left: float | None


class TrialStatus(TypedDict):
    items: int
    """How many of each map's it tries."""
    untried: list[str]
    """The tasks that it stops before."""
    projection: NotRequired[Projection]
    """A completed trial's `Status` has it."""


class Summary(TypedDict):
    """A run as a list shows it."""

    workflow_id: str
    runtime_status: RunState
    agent: str
    workflow: str | None
    title: str
    input_outline: str | None
    created_time: str
    last_updated_time: str
    seconds: float | None
    """Once it has stopped: how long it took, less `paused_seconds`."""
    paused_seconds: float
    """The time between its earlier stops and their resumes."""
    trial: TrialStatus | None
    counts: Counts
    partial: bool
    waiting: bool
    """It waits for a person."""
    usage: Usage
    coordinator_usage: Usage | None
    """That of the turns that started the run and reported on it, which `usage` leaves out."""
    error: Error | None


class Progress(Summary):
    """A run with its tasks, and without their results."""

    remedy: str | None
    """What to do about `error`."""
    reason: str | None
    """Why it was canceled or terminated."""
    max_tokens: int
    max_cost: float | None
    max_parallelism: int
    pending: list[Pending]
    tasks: list[TaskStatus]


class Status(Progress):
    """A run with its tasks, its results, and what is missing from them."""

    custom_status: Any
    missing: list[Missing]
    """The first failed nodes. `counts.failed` says how many there are."""
    output: dict[str, Any]


def timestamp(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).isoformat(timespec="milliseconds")


def error_of(fault: Fault | None) -> Error | None:
    if not fault:
        return None
    return {"code": fault.code, "node_id": fault.node_id, "message": fault.message}


async def read_summary(store: Store, run: Run) -> Summary:
    """A run that has stopped keeps its totals, so listing it reads no nodes."""
    # A stop from outside is stored while nodes still end, so the totals kept then fall short.
    from_outside = run.reason or (run.fault and run.fault.code == Code.INTERRUPTED)
    if run.summary and not from_outside:
        return _summary(run, run.summary, waiting=False)
    tasks = await read_progress(store, run)
    return _summary(run, summarize(tasks), waiting=bool(_pending(run, tasks)))


def title_of(run: Run) -> str:
    """Format version 1 kept no titles."""
    return run.title or run.workflow or f"Run {run.id[:8]}"


def _summary(run: Run, totals: records.Totals, *, waiting: bool) -> Summary:
    trial = run.trial
    return {
        "workflow_id": run.id,
        "runtime_status": run.status,
        "agent": run.agent,
        "workflow": run.workflow,
        "title": title_of(run),
        "input_outline": run.input,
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


def progress_of(run: Run, tasks: list[TaskProgress]) -> Progress:
    pending = _pending(run, tasks)
    used = {name for task in tasks for name in task.vertex.inputs}
    return {
        **_summary(run, summarize(tasks), waiting=bool(pending)),
        "remedy": remedy_for(run.fault.code) if run.fault else None,
        "reason": run.reason,
        "max_tokens": run.allowance.tokens,
        "max_cost": run.allowance.cost,
        "max_parallelism": run.allowance.slots,
        "pending": pending,
        "tasks": [_task(run, task, final=task.vertex.id not in used) for task in tasks],
    }


def _pending(run: Run, tasks: list[TaskProgress]) -> list[Pending]:
    questions = open_questions(run, (task.node for task in tasks if task.node))
    return cast(list[Pending], to_builtins(questions))


def _task(run: Run, task: TaskProgress, *, final: bool) -> TaskStatus:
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
    progress = progress_of(run, tasks)
    shown = [
        status
        for task, status in zip(tasks, progress["tasks"], strict=True)
        if task.has_result and (status["final"] or not final)
    ]
    if progress["trial"] and run.status == "Completed":
        from fanfold.service.trials import project  # It needs Pydantic, which is slow to import.

        progress["trial"]["projection"] = await project(store, run, tasks)
    stored = Results(store, run, tuple(task.vertex for task in tasks))
    results = await _results(stored, shown, inline, link)
    return {
        **progress,
        "custom_status": _custom_status(progress),
        "missing": await _missing(store, run, tasks),
        "output": {"results": results, **_ending(progress)},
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
            results[name] = {"omitted": True, "bytes": size} | (
                {"href": link(name)} if link else {}
            )
    return results


async def _missing(store: Store, run: Run, tasks: list[TaskProgress]) -> list[Missing]:
    failed: list[Node] = []
    for task in tasks:
        if (node := task.node) and task.counts.failed and (room := MISSING_LISTED - len(failed)):
            if node.width is None:
                failed.append(node)
            else:
                span = range(node.width)
                items = await store.nodes.items(run.id, node.task, span, state="failed", limit=room)
                failed += (item for item in items if is_current_item(run, node, item))
    return [
        {"node_id": node.id, "code": node.fault.code, "item": node.item}
        for node in failed
        if node.fault
    ]


# Callers of Azure's own runtime expect the ending and the progress in these forms too.


def _ending(run: Progress) -> dict[str, Any]:
    counts, error = run["counts"], run["error"]
    match run["runtime_status"]:
        case "Canceled":
            done = {"completed_count": counts["completed"], "total_count": counts["total"]}
            return {"canceled": True, "reason": run["reason"], **done}
        case "Terminated":
            return {"terminated": True, "reason": run["reason"]}
        case "Failed" if error:
            where = {"error_code": error["code"], "node_id": error["node_id"]}
            return {"failed": True, "error": error["message"], **where}
    return {}


def _custom_status(run: Progress) -> Any:
    tasks, counts = run["tasks"], run["counts"]
    if all(task["shape"] != "map" for task in tasks) and not counts["skipped"]:
        done = f"{counts['completed']}/{counts['total']} tasks done"
        if run["runtime_status"] == "Canceled":
            return f"canceled at {done}"
        running = [task["id"] for task in tasks if task["counts"]["running"]]
        return f"{done}, running={','.join(running[:20])}" if running else done

    def state(task: TaskStatus) -> dict[str, Any]:
        if task["items"] is None:
            return {"state": task["state"]}
        names = {"running": "expanded", "stopped": "expanded", "completed": "aggregated"}
        return {"state": names.get(task["state"], task["state"]), "expanded_count": task["items"]}

    return {
        "schema_version": 2,
        "counts": {
            "logical_total": len(tasks),
            "materialized_total": counts["total"],
            "completed": counts["completed"],
            "skipped": counts["skipped"],
            "running": counts["running"],
        },
        "nodes": {task["id"]: state(task) for task in tasks},
    }


# What a caller reads from a status when it knows nothing of the run's tasks.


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
    results = {}
    for task in (task for task in run["tasks"] if task["final"]):
        result = run["output"]["results"][task["id"]]
        if task["type"] == "sub_agent" and isinstance(result, dict):
            result = result.get("data", result.get("text", result))
        results[task["id"]] = result
    return results if len(results) > 1 else next(iter(results.values()))

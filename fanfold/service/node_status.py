"""A run in detail: its tasks, nodes and events. None of it holds a provider's or a tool's error."""

import re
from collections.abc import AsyncIterator
from typing import Any, get_args

from msgspec import to_builtins

from fanfold.errors import NotFound, suggest
from fanfold.orchestration import progress as report
from fanfold.orchestration.activities.collections import is_current, value_of
from fanfold.orchestration.records import Node, Run, State, node_id, task_of
from fanfold.orchestration.stores.protocols import scan
from fanfold.service.runs import Runs

View = dict[str, Any]

LETTERS = {state: state[0] for state in get_args(State)}

_ENDINGS = ("completed", "skipped", "failed", "suspended", "interrupted", "split")
_ATTEMPT_EVENTS = ("node_started", *(f"node_{ending}" for ending in _ENDINGS))
_EVENTS = (
    *("run_started", "run_resumed", "run_recovered", "run_answered", "run_stopped"),
    *(*_ATTEMPT_EVENTS, "node_opened", "node_waiting", "model_request", "tool_call"),
)
_FIELDS = (
    *("seq", "time", "node_id", "agent", "attempt", "status", "code", "tool", "model"),
    *("seconds", "waited", "tokens", "input_tokens", "output_tokens"),
)
_NODE_ID = re.compile(r"([\w-]+(?:\.\d{1,9})?)(?:\[(\d{1,9})\])?", re.ASCII)
_BEYOND = 2**31 - 1


async def events(
    runs: Runs, run_id: str, *, after: int = 0, follow: bool = False
) -> AsyncIterator[View]:
    """The log, cut down to named events and named fields, so that new detail stays private."""
    async for entry in runs.logs(run_id, events=_EVENTS, after=after, follow=follow):
        if "logger" not in entry:
            event = {name: entry[name] for name in _FIELDS if entry.get(name) is not None}
            yield {"type": entry["event"]} | event | ({"failed": True} if "error" in entry else {})


async def listing(
    runs: Runs, *, agent: str | None, session: str | None, before: float | None, limit: int
) -> View:
    """A page of runs, and which of them wait for a person. `next` is the next `before`."""
    found = await runs.runs(agent=agent, session=session, before=before, limit=limit)
    for run in found:
        active = run["runtime_status"] == "Running"
        run["waiting"] = active and bool(await runs.pending(run["workflow_id"]))
    last = await runs.store.run(found[-1]["workflow_id"]) if len(found) == limit else None
    return {"runs": found, "next": last and last.created}


async def progress(runs: Runs, run: Run) -> View:
    """The run without its results, and each task's place in the graph and how far it has come."""
    tasks = await report.progress(runs.store, run)
    levels: dict[str, dict[str, int]] = {}
    for tally in await runs.store.tallies(run.id):
        if (task := task_of(tally.task)) != tally.task:
            calls = levels.setdefault(task, {})
            calls[tally.task] = calls.get(tally.task, 0) + tally.nodes
    pending = report.pending(run, [task.node for task in tasks if task.node])
    return report.headline(run, report.summarize(tasks)) | {
        "waiting": bool(pending),
        "reason": run.reason,
        "max_tokens": run.allowance.tokens,
        "max_parallelism": run.allowance.slots,
        "pending": to_builtins(pending),
        "tasks": [_task(task, levels.get(task.vertex.id, {})) for task in tasks],
    }


def _task(task: report.TaskProgress, levels: dict[str, int]) -> View:
    vertex, node = task.vertex, task.node
    return {
        "id": vertex.id,
        "type": vertex.type,
        "shape": vertex.shape,
        "target": vertex.target,
        "needs": vertex.needs,
        "source": vertex.source,
        "state": task.state,
        "counts": to_builtins(task.counts),
        "usage": to_builtins(task.usage),
        "items": node and node.width,
        "levels": [
            {"task": name, "calls": levels[name]}
            for name in sorted(levels, key=lambda name: (len(name), name))
        ],
        "started": node and node.started,
        "ended": node and node.ended,
        "due": node and node.due,
    }


async def _progress_of(runs: Runs, run: Run, name: str) -> report.TaskProgress:
    tasks = {task.vertex.id: task for task in await report.progress(runs.store, run)}
    if not (task := tasks.get(task_of(name))):
        raise NotFound(f"the run has no task {name[:100]!r}; {suggest(name, tasks)}")
    return task


async def _current(
    runs: Runs, run: Run, task: report.TaskProgress, name: str, start: int, stop: int, **only: Any
) -> AsyncIterator[Node]:
    """The items of a map, or the calls at one level of a reduce, that stand today."""
    async for node in scan(runs.store, run.id, name, start, stop, **only):
        if _stands(run, task, node):
            yield node


def _stands(run: Run, task: report.TaskProgress, node: Node) -> bool:
    if not task.node:
        return False
    if task.vertex.shape == "map":
        return is_current(run, task.node, node)
    return run.state_of(node) != "pending"


async def states(runs: Runs, run: Run, name: str, start: int, limit: int) -> View:
    """A map's items at a glance: the first letter of each one's state."""
    task = await _progress_of(runs, run, name)
    total = task.counts.total if task.expanded else 0
    span = range(total)[start : start + limit]
    letters = [LETTERS["pending"]] * len(span)
    async for node in _current(runs, run, task, task.vertex.id, span.start, span.stop):
        letters[(node.index or 0) - span.start] = LETTERS[run.state_of(node)]
    return {"total": total, "start": span.start, "states": "".join(letters)}


async def nodes(
    runs: Runs, run: Run, name: str, start: int, limit: int, state: State | None = None
) -> View:
    """The started items of a map, or calls of a reduce's level. `next` is the next `start`."""
    task = await _progress_of(runs, run, name)
    found: list[View] = []
    async for node in _current(runs, run, task, name, start, _BEYOND, state=state):
        if len(found) == limit:
            return {"nodes": found, "next": node.index}
        found.append(_node(node, run.state_of(node)))
    return {"nodes": found, "next": None}


def _node(node: Node, state: State) -> View:
    return {
        "node_id": node.id,
        "state": state,
        "attempt": node.attempt,
        "started": node.started,
        "ended": node.ended,
        "usage": to_builtins(node.usage),
        "error": report.error_of(node.fault),
        "item": node.item,
    }


async def node(runs: Runs, run: Run, name: str) -> View:
    """One node: the task as written, each attempt with what it was given, and the result."""
    task = await _progress_of(runs, run, name)
    parts = _NODE_ID.fullmatch(name)
    group, index = (parts[1], int(parts[2]) if parts[2] else None) if parts else ("", None)
    stored = await runs.store.node(run.id, group, index)
    whole = name == task.vertex.id
    item = group == task.vertex.id and task.expanded and (index or 0) < task.counts.total
    if not (whole or (index is not None and (item or stored))):
        raise NotFound(f"the run has no node {name[:100]!r}")

    name = node_id(group, index)
    written = next(t for t in (await runs.plan(run.id))["tasks"] if t["id"] == task.vertex.id)
    # The log of a map or a reduce is that of all its calls, which each have a view of their own.
    single = not whole or task.vertex.shape == "single"
    attempts = await _attempts(runs, run, name) if single else []
    view = {"node_id": name, "state": "pending", "task": written, "attempts": attempts}
    if not stored or not (task.node if whole else _stands(run, task, stored)):
        return view
    view |= _node(stored, task.state if whole else run.state_of(stored))
    if whole:
        view["usage"] = to_builtins(task.usage)
    if stored.state == "completed" and not (whole and task.expanded):
        view["result"] = value_of(stored)
    return view


async def _attempts(runs: Runs, run: Run, name: str) -> list[View]:
    attempts: list[View] = []
    async for entry in runs.logs(run.id, node=name, events=_ATTEMPT_EVENTS):
        outcome = entry["event"].removeprefix("node_")
        if outcome == "started" or not attempts or "ended" in attempts[-1]:
            started = entry["time"] - entry.get("seconds", 0)
            attempts.append({"attempt": entry.get("attempt", 1), "started": started})
        if outcome == "started":
            attempts[-1]["given"] = entry.get("task", entry.get("args"))
        else:
            attempts[-1] |= {"ended": entry["time"], "outcome": outcome, "code": entry.get("code")}
    return attempts

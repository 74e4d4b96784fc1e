"""A run's nodes and events in detail. None of it holds a provider's or a tool's error text."""

from collections.abc import AsyncIterator
from typing import Any, NotRequired, cast

from msgspec import to_builtins
from typing_extensions import TypedDict

from fanfold.codes import remedy_for
from fanfold.errors import NotFound
from fanfold.orchestration import validity
from fanfold.orchestration.activities.collections import value_of
from fanfold.orchestration.node_id import NodeId
from fanfold.orchestration.progress import TaskProgress, TaskState
from fanfold.orchestration.records import Node, Run, State
from fanfold.orchestration.stores.protocols import EVERY, scan
from fanfold.policy.plan import written
from fanfold.service.runs import Runs
from fanfold.service.status.run_status import error_of
from fanfold.service.status.types import Error, Usage

_ENDINGS = ("completed", "skipped", "failed", "suspended", "interrupted", "deferred", "split")
_ATTEMPT_EVENTS = ("node_started", *(f"node_{ending}" for ending in _ENDINGS))
_EVENTS = (
    *("run_started", "run_resumed", "run_recovered", "run_answered", "run_stopped"),
    *(*_ATTEMPT_EVENTS, "node_opened", "node_waiting", "model_request", "tool_call"),
    *("batch_sent", "batch_ended", "wait_began", "wait_ended", "answer_awaited"),
)
_FIELDS = (
    *("seq", "time", "node_id", "agent", "attempt", "status", "code", "tool", "model"),
    *("seconds", "cause", "retry_in", "waited", "waited_for"),
    *("tokens", "input_tokens", "output_tokens"),
)


class NodeStatus(TypedDict):
    """A node that has not started has only the first two."""

    node_id: str
    state: TaskState
    partial: NotRequired[bool]
    """It is set for a whole task, as in a run's status."""
    attempt: NotRequired[int]
    started: NotRequired[float]
    ended: NotRequired[float | None]
    usage: NotRequired[Usage]
    error: NotRequired[Error | None]
    remedy: NotRequired[str | None]
    item: NotRequired[str | None]


class NodeDetail(NodeStatus):
    task: dict[str, Any]
    """The task as it was written."""
    attempts: list[dict[str, Any]]
    source: NotRequired[Any]
    """What a map's item began as, at the head of its chain of maps."""
    result: NotRequired[Any]


class NodePage(TypedDict):
    nodes: list[NodeStatus]
    next: int | None
    """The `start` of the next page."""


class States(TypedDict):
    total: int
    start: int
    states: str
    """The first letter of each item's state."""


async def events(runs: Runs, run: Run, **which: Any) -> AsyncIterator[dict[str, Any]]:
    """The log, cut down to named events and named fields, so that new detail stays private.

    `which` is as for `Runs.logs`.
    """
    async for entry in runs.logs(run.id, events=_EVENTS, **which):
        if "logger" not in entry:
            event = {name: entry[name] for name in _FIELDS if entry.get(name) is not None}
            yield {"type": entry["event"]} | event | ({"failed": True} if "error" in entry else {})


async def states(runs: Runs, run: Run, name: str, start: int, limit: int) -> States:
    task = await runs.task(run, NodeId.parse(name).task)
    span = range(task.width or 0)[start : start + limit]
    letters = ["p"] * len(span)
    if task.node:
        async for item in (await runs.map_result(run, task)).items(span):
            letters[(item.index or 0) - span.start] = validity.state_of(run, item)[0]
    return {"total": task.width or 0, "start": span.start, "states": "".join(letters)}


async def nodes(
    runs: Runs, run: Run, name: str, start: int, limit: int, state: State | None = None
) -> NodePage:
    """The started items of a map, or the calls at one level of a reduce."""
    task = await runs.task(run, NodeId.parse(name).task)
    found: list[NodeStatus] = []
    async for node in scan(runs.store.nodes, run.id, name, EVERY[start:], state=state):
        if _is_current(run, task, node):
            if len(found) == limit:
                return {"nodes": found, "next": node.index}
            found.append(_status(node, validity.state_of(run, node)))
    return {"nodes": found, "next": None}


def _is_current(run: Run, task: TaskProgress, part: Node) -> bool:
    if not task.node:
        return False
    if part.task == task.vertex.id:
        return validity.is_current_item(run, task.node, part)
    level = task.levels.get(part.task)
    return bool(level and level.digest == part.digest) and validity.state_of(run, part) != "pending"


def _status(node: Node, state: TaskState) -> NodeStatus:
    return {
        "node_id": str(node.id),
        "state": state,
        "attempt": node.attempt,
        "started": node.started,
        "ended": node.ended,
        "usage": to_builtins(node.usage),
        "error": error_of(node.fault),
        "remedy": remedy_for(node.fault.code) if node.fault else None,
        "item": node.item,
    }


async def node(runs: Runs, run: Run, name: str) -> NodeDetail:
    """A task, an item or a call of a reduce, with what each attempt was given."""
    id = NodeId.parse(name)
    task = await runs.task(run, id.task)
    stored = await runs.store.nodes.get(run.id, id.stored_under, id.index)
    is_task = id == NodeId(id.task)
    is_item = id.level is None and id.index is not None and id.index < (task.width or 0)
    if not (is_task or is_item or (stored and id.index is not None)):
        raise NotFound(f"the run has no node {name[:100]!r}")

    name = str(id)
    status: NodeStatus = {"node_id": name, "state": "pending"}
    if stored and is_task and task.node:
        status = {**_status(stored, task.state), "usage": to_builtins(task.usage)}
        status["partial"] = task.partial
    elif stored and not is_task and _is_current(run, task, stored):
        status = _status(stored, validity.state_of(run, stored))
    else:
        stored = None
    fields = written((await runs.tasks_of(run.id))[task.vertex.id])
    # The log of a map or a reduce is that of all its calls, which each have a view of their own.
    has_parts = is_task and task.vertex.shape != "single"
    attempts = [] if has_parts else await _attempts(runs, run, name)
    detail = cast(NodeDetail, {**status, "task": fields, "attempts": attempts})
    if is_item:
        detail["source"] = await (await runs.map_result(run, task)).sources.read(id.index or 0)
    if stored and stored.state == "completed" and not (is_task and task.width is not None):
        detail["result"] = value_of(stored)
    return detail


async def _attempts(runs: Runs, run: Run, name: str) -> list[dict[str, Any]]:
    attempts: list[dict[str, Any]] = []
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

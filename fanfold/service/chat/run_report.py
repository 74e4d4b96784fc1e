"""A run as its coordinator is told of it: what it cost, what it gave, and how to build on it."""

from typing import Any

from fanfold import limits
from fanfold.orchestration.activities.collections import MapResult
from fanfold.orchestration.records import Run
from fanfold.policy.templates import Entry, Reference, earlier_root
from fanfold.service.app import BaseApp
from fanfold.service.chat import preview
from fanfold.service.estimates.approving import approving
from fanfold.service.status.types import Status, Summary, TaskStatus
from fanfold.values import as_text, encode

LISTED = 20
ROWS = 3
SHAPED = 50
"""The entries of a map from which its shape is read."""
_SHOWN = (
    *("workflow_id", "title", "input_file", "runtime_status", "created_time"),
    *("last_updated_time", "counts", "partial", "error", "not_approved", "output", "trial"),
)
_USAGE = ("cost", "total_tokens", "bought_replies", "reused_replies")
"""The rest of a status would cost a model tokens and tell it nothing."""

Report = dict[str, Any]


def brief(status: Summary) -> Report:
    usage = {key: value for key, value in status["usage"].items() if key in _USAGE}
    return {key: value for key, value in status.items() if key in _SHOWN} | {"usage": usage}


async def report(app: BaseApp, run: Run, room: int, *, may_start: bool) -> Report:
    """Results take about `room` bytes. A turn that `may_start` a run learns the plan too."""
    status = await app.status(run.id, inline=room, final=True)
    results = status["output"]["results"]
    omitted = [t["id"] for t in status["tasks"] if t.get("omitted") and t["items"] is None]
    for task in omitted[:LISTED]:
        result, share = await app.result(run.id, task), room // len(omitted)
        results[task]["start"] = _start_of(result, share)
    if len(whole := encode(results)) > 3 * room:  # Thousands of final tasks.
        status["output"]["results"] = {"omitted": True, "start": _clip(whole.decode(), room)}
    told = brief(status) | {
        "missing": status["missing"][:LISTED],
        "pending": await _pending(app, run, status),
    }
    if isinstance(status["custom_status"], str):
        told["custom_status"] = status["custom_status"]
    if tasks := [task for task in status["tasks"] if _is_worth_keeping(task)][-LISTED:]:
        share = room // 2 // len(tasks)
        told["tasks"] = {t["id"]: await _task(app, run, t, share, may_start) for t in tasks}
    if may_start:
        plan = await app.plan_as_authored(run)
        told["plan"] = plan if len(encode(plan)) <= room // 2 else {"omitted": True}
    return told


def _is_worth_keeping(task: TaskStatus) -> bool:
    """Whether someone may want its result as a file, or as the start of another plan."""
    is_result = task["final"] or task["type"] == "query"
    is_own = not task["type"].startswith("earlier")
    return is_own and (bool(task["items"]) or (is_result and task["state"] == "completed"))


async def _pending(app: BaseApp, run: Run, status: Status) -> list[Report]:
    return [
        {"node_id": question["node_id"], "prompt": _clip(question["prompt"], 300)}
        | ({} if run.trial else {"if_approved": await approving(app, run, question["request_id"])})
        for question in status["pending"][:LISTED]
    ]


async def _task(app: BaseApp, run: Run, task: TaskStatus, room: int, may_start: bool) -> Report:
    told: Report = {}
    if task["items"]:
        result = await app.map_result(run, await app.task(run, task["id"]))
        entries = await _first_answered(result)
        # A trial is made for its few answers, so they are all shown.
        if rows := entries[: LISTED if run.trial else ROWS if task.get("omitted") else 0]:
            told["first"] = [preview.cut(row, room // len(rows)) for row in rows]
        shape = preview.shape_of(entries, length=task["items"])
    elif may_start:
        shape = preview.shape_of(await app.result(run.id, task["id"]))
    if may_start and not run.trial and task["state"] == "completed":
        told |= {"reference": str(Reference(earlier_root(run.id, task["id"]), ())), "shape": shape}
    return told


async def _first_answered(result: MapResult) -> list[Report]:
    found = []
    async for entry in result.values(sources=True):
        found.append(_lean(entry))
        if len(found) == SHAPED:
            break
    return found


def _lean(entry: Entry) -> Report:
    """A specialist's text says the same as its data."""
    result = entry["result"]
    if isinstance(result, dict) and {"agent", "text", "data"} <= result.keys():
        result = {key: value for key, value in result.items() if key not in ("agent", "text")}
    group = {"group": entry["group"]} if "group" in entry else {}
    return {**group, "source": entry.source, "result": result}


def _start_of(result: Any, room: int) -> Any:
    if not isinstance(result, list):
        return _clip(as_text(result), room)
    return [preview.cut(row, room // LISTED) for row in result[:LISTED]]


def _clip(text: str, most_bytes: int) -> str:
    return text.encode()[:most_bytes].decode(errors="ignore")


def room_for(app: BaseApp, agent: str) -> int:
    return min(limits.SHOWN_BYTES, app.runner.input_budget(agent) // 4)

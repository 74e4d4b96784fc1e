"""All of a run's failures, counted by task and cause."""

import re
from collections.abc import AsyncIterator

from typing_extensions import TypedDict

from fanfold.codes import Code, label_of, remedy_for
from fanfold.concurrency import cooperatively
from fanfold.orchestration.activities.collections import read_omissions
from fanfold.orchestration.progress import TaskProgress, read_progress, unmapped_failures
from fanfold.orchestration.records import ASKED_THE_SAME, Fault, Run
from fanfold.service.runs import Runs

_BROAD = (Code.PROVIDER_FAILED, Code.MISCONFIGURED, Code.TOOL_FAILED, Code.TASK_RAISED)
"""Each of these codes covers several causes, and its message says nothing of the item."""
_STATUS = re.compile(r"HTTP \d+")


class Cause(TypedDict):
    task: str
    code: str
    kind: str
    """What tells it from others with its code, such as `HTTP 400` or `KeyError at triage.py:12`."""
    label: str
    """How the count reads, as in "3 timed out"."""
    count: int
    message: str
    """The message of the first node that failed with this cause."""
    remedy: str


class Causes(TypedDict):
    causes: list[Cause]
    """In the order of the plan's tasks, and within a task the commonest first."""


def kind_of(fault: Fault) -> str:
    if fault.raised or fault.code not in _BROAD:
        return fault.raised or ""
    status = _STATUS.search(fault.message)
    return status[0] if status else fault.message.rpartition(ASKED_THE_SAME)[2]


async def causes(runs: Runs, run: Run) -> Causes:
    tasks, found = await read_progress(runs.store, run), list[Cause]()
    failures = {task.vertex.id: _failed(runs, run, task) for task in tasks}
    if unmapped_failures(run, tasks):
        failures = {"input": _failed_rows(runs, run)} | failures
    for name, failed in failures.items():
        by_cause: dict[tuple[str, str], Cause] = {}
        async for fault in cooperatively(failed):
            key = fault.code, kind_of(fault)
            if key not in by_cause:
                by_cause[key] = {
                    "task": name,
                    "code": fault.code,
                    "kind": key[1],
                    "label": label_of(fault.code),
                    "count": 0,
                    "message": fault.message,
                    "remedy": remedy_for(fault.code),
                }
            by_cause[key]["count"] += 1
        found += sorted(by_cause.values(), key=lambda cause: -cause["count"])
    return {"causes": found}


async def _failed(runs: Runs, run: Run, task: TaskProgress) -> AsyncIterator[Fault]:
    if not (task.node and task.counts.failed):
        return
    if task.node.fault and task.width is None:
        yield task.node.fault
        return
    async for item in (await runs.map_result(run, task)).missing():
        assert item.fault
        yield item.fault


async def _failed_rows(runs: Runs, run: Run) -> AsyncIterator[Fault]:
    for row in (await read_omissions(runs.store, run)).failed:
        yield Fault(row.code, None, row.message)

"""All of a run's failures, counted by task and cause."""

from collections.abc import AsyncIterator

from typing_extensions import TypedDict

from fanfold.codes import label_of, remedy_for
from fanfold.concurrency import cooperatively
from fanfold.orchestration.progress import TaskProgress, read_progress
from fanfold.orchestration.records import Node, Run
from fanfold.service.runs import Runs


class Cause(TypedDict):
    task: str
    code: str
    label: str
    """How the count reads, as in "3 timed out"."""
    count: int
    message: str
    """The message of the first node that failed with this cause."""
    remedy: str


class Causes(TypedDict):
    causes: list[Cause]
    """In the order of the plan's tasks, and within a task the commonest first."""


async def causes(runs: Runs, run: Run) -> Causes:
    found: list[Cause] = []
    for task in await read_progress(runs.store, run):
        by_code: dict[str, Cause] = {}
        async for node in cooperatively(_failed(runs, run, task)):
            fault = node.fault
            assert fault
            if fault.code not in by_code:
                by_code[fault.code] = {
                    "task": task.vertex.id,
                    "code": fault.code,
                    "label": label_of(fault.code),
                    "count": 0,
                    "message": fault.message,
                    "remedy": remedy_for(fault.code),
                }
            by_code[fault.code]["count"] += 1
        found += sorted(by_code.values(), key=lambda cause: -cause["count"])
    return {"causes": found}


async def _failed(runs: Runs, run: Run, task: TaskProgress) -> AsyncIterator[Node]:
    if not (task.node and task.counts.failed):
        return
    if task.width is None:
        yield task.node
        return
    async for item in (await runs.map_result(run, task)).missing():
        yield item

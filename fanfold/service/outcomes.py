"""How a named workflow's run stands, for a caller that knows nothing of its tasks."""

import math
from dataclasses import dataclass
from typing import Any

from fanfold.orchestration import progress as report
from fanfold.orchestration.records import Run
from fanfold.service.runs import Envelope, Runs


@dataclass(frozen=True, slots=True)
class Outcome:
    run: Run
    envelope: Envelope
    result: Any = None
    too_large: bool = False
    """Some of the result has given way to its size."""

    @property
    def status(self) -> str:
        if self.run.active:
            return "waiting" if self.envelope["pending"] else "running"
        return "partial" if self.envelope["partial"] else self.run.status.lower()

    @property
    def error(self) -> dict[str, Any] | None:
        if self.run.active or self.run.status == "Completed":
            return None
        stopped = {"code": f"workflow_{self.status}", "node_id": None, "message": self.run.reason}
        return self.envelope["error"] or stopped


async def outcome(runs: Runs, run: Run, inline: float = math.inf) -> Outcome:
    """The result is that of the task that no other uses. If there are several, it is by task."""
    done = run.status == "Completed"
    envelope = await report.envelope(
        runs.store, run, inline=inline if done else -1, link=None, final=True
    )
    if not done:
        return Outcome(run, envelope)
    tasks = await report.progress(runs.store, run)
    finals = report.finals(tasks)
    last = [task for task in tasks if task.vertex.id in finals]
    results = envelope["output"]["results"]
    for task in last:
        name = task.vertex.id
        if task.vertex.type == "sub_agent" and isinstance(reply := results[name], dict):
            results[name] = reply.get("data", reply.get("text", reply))
    result = results if len(last) > 1 else results[last[0].vertex.id]
    return Outcome(run, envelope, result, too_large=sum(task.size for task in last) > inline)

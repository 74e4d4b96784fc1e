"""A run's final result for a model to read: each of a map's answers once, beside its row."""

from typing import Any

from fanfold import limits
from fanfold.orchestration.records import Run
from fanfold.service.chat import preview
from fanfold.service.results import rows
from fanfold.service.results.row import Row
from fanfold.service.runs import Runs
from fanfold.service.status.run_status import final_result
from fanfold.service.status.types import Status


async def result_with_rows(runs: Runs, run: Run, status: Status) -> Any:
    if status["runtime_status"] != "Completed":
        return None
    final, result = [task for task in status["tasks"] if task["final"]], final_result(status)
    results = result if len(final) > 1 else {final[0]["id"]: result}
    for task in (each for each in final if each["items"] and not each.get("omitted")):
        # The caller has its input, and needs only enough of each row to know it.
        room = min(limits.MCP_ROW_BYTES, limits.MCP_RESULT_BYTES // (task["items"] or 1))
        pages = rows.rows(runs, run, await runs.task(run, task["id"]))
        results[task["id"]] = [_entry(row, room) async for page in pages for row in page]
    return results if len(final) > 1 else results[final[0]["id"]]


def _entry(row: Row, room: int) -> dict[str, Any]:
    entry = {"index": row.index, "source": preview.cut(row.source, room), "status": row.status}
    rare = {"group": row.group, "error": row.error, "votes": row.votes, "rounds": row.rounds}
    return entry | {"result": row.result} | {k: v for k, v in rare.items() if v is not None}

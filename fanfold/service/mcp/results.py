"""What a tool call returns."""

from dataclasses import dataclass
from typing import Any

from fanfold import limits
from fanfold.errors import Conflict, Failure, FanfoldError, Invalid, NotFound
from fanfold.service.mcp.definitions import TRIAL
from fanfold.service.status.run_status import standing, why_unfinished
from fanfold.service.status.types import Status
from fanfold.values import as_text


@dataclass(frozen=True, slots=True)
class ToolResult:
    value: Any
    failed: bool = False
    """MCP's `isError`."""
    asks: bool = False
    """The run waits, and its `pending` may be put to the person at the client."""

    @property
    def text(self) -> str:
        return as_text(self.value)


def error_result(error: FanfoldError) -> ToolResult:
    match error:
        case Invalid(problems=(first, *_)):
            code = first.code
        case Failure():
            code = error.code
        case _:
            code = {NotFound: "not_found", Conflict: "conflict"}.get(type(error), "unavailable")
    return ToolResult({"error": {"code": code, "message": str(error)}}, failed=True)


def is_too_large(run: Status) -> bool:
    return sum(task["bytes"] for task in run["tasks"] if task["final"]) > limits.MCP_RESULT_BYTES


def describe(run: Status, result: Any, *, may_respond: bool, wait: float) -> ToolResult:
    """A run in full, with what the caller should do next."""
    status, error = standing(run), why_unfinished(run)
    said: dict[str, Any] = {"workflow_id": run["workflow_id"], "status": status}
    if run["not_approved"]:
        said["not_approved"] = run["not_approved"]
    if run["runtime_status"] == "Running":
        step = f"Call get_workflow_status with wait_seconds={wait:g} for the result."
        if run["waiting"]:
            person = f"A person must answer, on the run's page or with `fanfold respond`. {step}"
            step = "Answer with respond_to_workflow." if may_respond else person
        said |= {"pending": run["pending"], "counts": run["counts"], "next": step}
    elif error:
        said["error"] = error
    else:
        said["result"] = result
        if run["trial"]:
            said |= {"trial": run["trial"], "usage": run["usage"]}
            said["next"] = f"This was a trial. For the whole run, call again without {TRIAL}."
        if run["partial"]:
            said |= {"counts": run["counts"], "missing": run["missing"]}
        if is_too_large(run):
            command = f"fanfold status {run['workflow_id']}"
            said["next"] = f"The result is too large. `{command}` prints it."
    return ToolResult(said, failed=bool(error), asks=run["waiting"])

"""What a tool call returns."""

from dataclasses import dataclass
from typing import Any

from fanfold.errors import Conflict, Failure, FanfoldError, Invalid, NotFound
from fanfold.service.outcomes import Outcome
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


def refusal(error: FanfoldError) -> ToolResult:
    match error:
        case Invalid(problems=(first, *_)):
            code = first.code
        case Failure():
            code = error.code
        case _:
            code = {NotFound: "not_found", Conflict: "conflict"}.get(type(error), "unavailable")
    return ToolResult({"error": {"code": code, "message": str(error)}}, failed=True)


def describe(outcome: Outcome, *, may_respond: bool, wait: float) -> ToolResult:
    """A run in full, with what the caller should do next."""
    envelope, status = outcome.envelope, outcome.status
    said: dict[str, Any] = {"workflow_id": outcome.run.id, "status": status}
    if outcome.run.active:
        step = f"Call get_workflow_status with wait_seconds={wait:g} for the result."
        if status == "waiting":
            person = f"A person must answer, on the run's page or with `fanfold respond`. {step}"
            step = "Answer with respond_to_workflow." if may_respond else person
        said |= {"pending": envelope["pending"], "counts": envelope["counts"], "next": step}
    elif outcome.error:
        said["error"] = outcome.error
    else:
        said["result"] = outcome.result
    if status == "partial":
        said |= {"counts": envelope["counts"], "missing": envelope["missing"]}
    if outcome.too_large:
        said["next"] = f"The result is too large. `fanfold status {outcome.run.id}` prints it."
    return ToolResult(said, failed=bool(outcome.error), asks=status == "waiting")

"""The error of a program's run that did not complete."""

from functools import partial

from fanfold.codes import Code, remedy_for
from fanfold.errors import FanfoldError
from fanfold.service.status.failures import Cause
from fanfold.service.status.run_status import why_unfinished
from fanfold.service.status.types import Status

# A program has no run to resume.
_remedy_for = partial(remedy_for, resume="run it again")


class RunStopped(FanfoldError):
    """A run failed, or was suspended or canceled. What it finished is kept."""

    def __init__(self, status: Status, cause: Cause | None = None) -> None:
        """`cause` is the commonest one among the items that failed."""
        error = why_unfinished(status)
        assert error
        code, remedy = error["code"], _remedy_for(error["code"]) if status["error"] else ""
        said = f"{error['message']} [{code}]."
        if code in (Code.OUT_OF_MONEY, Code.OUT_OF_TOKENS):
            limit = "max_cost" if code == Code.OUT_OF_MONEY else "max_tokens"
            said = f"{limit}={status.get(limit)} does not cover the next request [{code}]."
            remedy = f"Call again with a higher {limit}=."
        elif cause and code in (Code.ALL_ITEMS_FAILED, Code.MIN_SUCCESS_MISSED):
            said += f" {cause['count']:,} {cause['label']}: {cause['message']} [{cause['code']}]."
            remedy = _remedy_for(cause["code"])
        elif code == Code.INTERRUPTED:
            said = f"the run was interrupted [{code}]."
        state = status["runtime_status"].lower()
        super().__init__(f"run {status['workflow_id']} is {state}: {said} {remedy}".rstrip())
        self.status = status

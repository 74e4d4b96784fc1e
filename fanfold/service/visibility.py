"""Who sees a run. To anyone else it is as absent as one that does not exist."""

from collections.abc import Container
from dataclasses import dataclass

from fanfold.orchestration.records import Run

SESSION = r"^[A-Za-z0-9._-]{1,128}$"
"""What a caller may name its session."""
MCP_SESSION, HTTP_SESSION = "mcp:", "http:"
"""A run that an MCP tool or a workflow's route starts gets a session that begins so.

No caller can name such a session, because `SESSION` has no colon.
"""


@dataclass(frozen=True, slots=True, kw_only=True)
class Viewer:
    """By default it sees nothing. The first three fields widen that, and the last two narrow it."""

    operator: bool = False
    """It sees every session's runs."""
    session: str | None = None
    """It sees this session's runs."""
    by_id: tuple[str, ...] = ()
    """It sees a run whose id it knows, if the run's session begins with one of these."""
    agent: str | None = None
    """It sees only the runs that this agent owns."""
    workflows: Container[str | None] | None = None
    """It sees only the runs of these named workflows."""

    def sees(self, run: Run) -> bool:
        if self.agent not in (None, run.agent):
            return False
        if self.workflows is not None and run.workflow not in self.workflows:
            return False
        if self.operator:
            return True
        return run.session is not None and (
            run.session == self.session or run.session.startswith(self.by_id)
        )


OPERATOR = Viewer(operator=True)

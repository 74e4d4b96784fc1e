"""Who is calling, and which runs are theirs."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from fastapi import HTTPException, Request

from fanfold.errors import NotFound
from fanfold.orchestration.records import Run
from fanfold.service.http.access import Access
from fanfold.service.http.gate import SESSION_HEADER
from fanfold.service.runs import Runs
from fanfold.service.visibility import Viewer
from fanfold.specialists.catalog import Auth


@dataclass(frozen=True, slots=True)
class Caller:
    session: str
    admin: bool
    agent: str | None
    """The agent whose routes were called, if any: its runs are the only ones in sight."""
    named: bool
    """Whether it gave its session. One made for it just now has no runs."""

    @property
    def viewer(self) -> Viewer:
        return Viewer(operator=self.admin, session=self.session, agent=self.agent)

    async def find(self, runs: Runs, run_id: str) -> Run:
        try:
            return await runs.find(run_id, self.viewer)
        except NotFound as error:
            if self.admin or self.named:
                raise
            raise NotFound(f"{error}; send the {SESSION_HEADER} that its start returned") from None


Admit = Callable[[Request], Awaitable[Caller]]


def admitting(access: Access, auth: Auth, agent: str | None = None) -> Admit:
    """A dependency that checks `auth`, and gives the caller."""

    async def admit(request: Request) -> Caller:
        admin = access.admit(request, auth)
        return Caller(request.state.session, admin, agent, SESSION_HEADER in request.headers)

    return admit


def may_choose(economy: bool | None, *, admin: bool) -> bool | None:
    """Anyone may pay less than the run's owner has chosen to."""
    if economy is False and not admin:
        raise HTTPException(403, "only the admin may turn economy off")
    return economy

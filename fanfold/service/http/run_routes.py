"""Routes that read runs. They are served app-wide, and again under each agent."""

from collections.abc import Awaitable, Callable
from typing import Annotated
from urllib.parse import quote

from fastapi import APIRouter, Depends, Query, Response

from fanfold.orchestration.records import Run
from fanfold.service.app import BaseApp
from fanfold.service.http.callers import Admit, Caller
from fanfold.service.http.sending import Json
from fanfold.service.run_search import RunFilter, RunPage, RunSearch, Standing, moment
from fanfold.service.runs import ResultPage
from fanfold.service.status.types import Progress, Status

INLINE_BYTES = 64 * 1024

Start = Annotated[int, Query(ge=0, le=10**9)]
Limit = Annotated[int, Query(ge=1, le=500)]
Search = Annotated[str, Query(max_length=200)]
Moment = Annotated[str, Query(description="An ISO date or time. Without a zone, the server's.")]


async def status_of(app: BaseApp, base: str, run_id: str) -> Status:
    def link(task: str) -> str:
        return f"{base}/runs/{run_id}/results/{quote(task)}"

    return await app.status(run_id, inline=INLINE_BYTES, link=link)


def own_run(app: BaseApp, admit: Admit) -> Callable[..., Awaitable[Run]]:
    """A dependency that gives the run in the path, if the caller may see it."""

    async def own(workflow_id: str, caller: Annotated[Caller, Depends(admit)]) -> Run:
        return await caller.find(app, workflow_id)

    return own


def reading(app: BaseApp, base: str, admit: Admit) -> APIRouter:
    router = APIRouter(prefix=f"{base}/runs", tags=["runs"])
    own, runs = own_run(app, admit), RunSearch(app)

    @router.get("", response_model=RunPage)
    async def list_runs(
        caller: Annotated[Caller, Depends(admit)],
        before: Annotated[float | None, Query(ge=0, le=10**11)] = None,
        limit: Annotated[int, Query(ge=1, le=200)] = 25,
        search: Search = "",
        state: Standing | None = None,
        file: Annotated[str, Query(description="Part of the input file's name")] = "",
        error: Annotated[str, Query(description="The code of the run or of a failed node")] = "",
        since: Moment = "",
        until: Moment = "",
    ) -> Json:
        """The session's runs, or all for the admin. Newest first, without results."""
        first, last = moment("since", since), moment("until", until, is_end=True)
        wanted = RunFilter(
            search=search, state=state, file=file, error=error, since=first, until=last
        )
        return Json(await runs.page(caller.viewer, wanted, before, limit))

    @router.get("/{workflow_id}", response_model=Status)
    async def status(run: Annotated[Run, Depends(own)]) -> Json:
        """Past 64 KB, a result gives way to `{omitted, bytes, href}`."""
        return Json(await status_of(app, base, run.id))

    @router.get("/{workflow_id}/plan")
    async def plan(run: Annotated[Run, Depends(own)]) -> Json:
        return Json(await app.plan(run.id))

    @router.get("/{workflow_id}/input")
    async def input(run: Annotated[Run, Depends(own)]) -> Response:
        return Response(await app.input(run), media_type=Json.media_type)

    @router.get("/{workflow_id}/progress", response_model=Progress)
    async def progress(run: Annotated[Run, Depends(own)]) -> Json:
        """Each task's place in the graph, state, counts and usage."""
        return Json(await app.progress(run.id))

    @router.get("/{workflow_id}/results/{task}", response_model=ResultPage)
    async def result(
        run: Annotated[Run, Depends(own)], task: str, start: Start = 0, limit: Limit = 100
    ) -> Json:
        """A task's result. A map's comes in pages."""
        return Json(await app.result_page(run.id, task, start, start + limit))

    return router

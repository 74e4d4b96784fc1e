"""The route that reads a task as a table."""

from typing import Annotated

from fastapi import APIRouter, Depends

from fanfold.orchestration.records import Run
from fanfold.service.app import BaseApp
from fanfold.service.http.callers import Admit
from fanfold.service.http.run_routes import Limit, Search, Start, own_run
from fanfold.service.http.sending import Json
from fanfold.service.results import table


def tables(app: BaseApp, base: str, admit: Admit) -> APIRouter:
    router = APIRouter(prefix=f"{base}/runs", tags=["runs"])
    own = own_run(app, admit)

    @router.get("/{workflow_id}/table/{task}", response_model=table.TablePage)
    async def rows(
        run: Annotated[Run, Depends(own)],
        task: str,
        start: Start = 0,
        limit: Limit = 100,
        search: Search = "",
        status: table.Outcome | None = None,
        error: str | None = None,
    ) -> Json:
        """A map's items beside their answers. `task` may also be `input`, or a node's array."""
        only = table.Filter(search, status, error)
        return Json(await table.page(app, run, task, start, limit, only))

    return router

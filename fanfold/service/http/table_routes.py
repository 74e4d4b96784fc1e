"""The routes that read a task as a table, and find the rows behind a group or a word."""

from typing import Annotated

from fastapi import APIRouter, Depends, Query, Request
from msgspec import DecodeError
from msgspec.json import Decoder

from fanfold.errors import Invalid, Problem
from fanfold.orchestration.records import Run
from fanfold.service.app import BaseApp
from fanfold.service.http import bodies, payloads
from fanfold.service.http.callers import Admit
from fanfold.service.http.run_routes import Limit, Search, Start, own_run
from fanfold.service.http.sending import Json
from fanfold.service.results import table
from fanfold.service.results.groups import groups
from fanfold.service.results.mentions import mentions
from fanfold.service.results.view import Condition, Outcome, View

MOST_CONDITIONS = 20

_WHERE = 'JSON, such as `[["answer.team", "is", "billing"], ["source.amount", "at least", 100]]`'
_SORT = "A column such as `source.amount`, with `-` before it for the largest first"
_conditions = Decoder(tuple[Condition, ...]).decode


async def _view(
    search: Search = "",
    status: Outcome | None = None,
    error: str | None = None,
    kind: Annotated[str, Query(description="That of one of the run's `failures`")] = "",
    where: Annotated[str, Query(max_length=8_000, description=_WHERE)] = "",
    sort: Annotated[str, Query(description=_SORT)] = "",
) -> View:
    try:
        conditions = _conditions(where or "[]")
    except (DecodeError, RecursionError) as reason:
        raise Invalid(Problem("value_invalid", "where", f"must be {_WHERE}: {reason}")) from None
    if len(conditions) > MOST_CONDITIONS:
        raise Invalid(Problem("value_invalid", "where", f"has over {MOST_CONDITIONS} conditions"))
    return View(search, status, error, conditions, sort, kind)


Viewed = Annotated[View, Depends(_view)]


def tables(app: BaseApp, base: str, admit: Admit) -> APIRouter:
    router = APIRouter(prefix=f"{base}/runs", tags=["runs"])
    own = own_run(app, admit)

    @router.get("/{workflow_id}/table/{task}", response_model=table.TablePage)
    async def rows(
        run: Annotated[Run, Depends(own)],
        task: str,
        view: Viewed,
        start: Start = 0,
        limit: Limit = 100,
    ) -> Json:
        """A map's items beside their answers. `task` may also be `input`, or a node's array."""
        return Json(await table.page(app, run, task, start, limit, view))

    @router.get("/{workflow_id}/table/{task}/values", response_model=table.Values)
    async def values(
        run: Annotated[Run, Depends(own)], task: str, view: Viewed, column: str, limit: Limit = 20
    ) -> Json:
        """A column's commonest values, each with its count."""
        return Json(await table.values(app, run, task, column, limit, view))

    @router.get("/{workflow_id}/table/{task}/groups", response_model=payloads.GroupsFound)
    async def grouped(run: Annotated[Run, Depends(own)], task: str) -> Json:
        """The filters that give the rows behind a query's or a reduce's groups, if any do."""
        return Json({"groups": await groups(app, run, task)})

    @router.post(
        "/{workflow_id}/mentions",
        response_model=payloads.Mentions,
        openapi_extra=bodies.described(payloads.WordsBody),
    )
    async def mentioned(request: Request, run: Annotated[Run, Depends(own)]) -> Json:
        """The words that name a row, each with the filter that gives it. It changes nothing."""
        body = await bodies.read(request, payloads.WordsBody)
        return Json({"mentions": await mentions(app, run, body.words)})

    return router

"""Routes that score a run's answers, mark them, and compare two runs."""

from collections.abc import Mapping
from typing import Annotated

from fastapi import APIRouter, Depends, Query, Request

from fanfold import limits
from fanfold.service.app import BaseApp
from fanfold.service.estimates import tuning
from fanfold.service.http import bodies, payloads
from fanfold.service.http.callers import Admit, Caller
from fanfold.service.http.run_routes import Limit, Start
from fanfold.service.http.sending import Json
from fanfold.service.pairs import pairs
from fanfold.service.results import diff, marks, score
from fanfold.service.results.answers import read_answers

Names = Annotated[list[str], Query(default_factory=list, max_length=100)]


def scoring(app: BaseApp, places: Mapping[str, Admit]) -> APIRouter:
    router = APIRouter(tags=["answers"])
    for base, admit in places.items():
        _add(router, app, f"{base}/runs/{{workflow_id}}", admit)
    return router


def _add(router: APIRouter, app: BaseApp, run: str, admit: Admit) -> None:
    @router.get(f"{run}/score", response_model=score.Score)
    async def scored(
        caller: Annotated[Caller, Depends(admit)],
        workflow_id: str,
        expect: Names,
        field: Names,
        task: str | None = None,
    ) -> Json:
        """Against the input's columns, as `expect=FIELD=COLUMN`, or else against the marks."""
        answers = await read_answers(app, await caller.find(app, workflow_id), task)
        return Json(await score.score(app.store, answers, pairs("expect", expect), field))

    @router.get(f"{run}/unmarked", response_model=payloads.RowsToCheck)
    async def unmarked(
        caller: Annotated[Caller, Depends(admit)],
        workflow_id: str,
        task: str | None = None,
        limit: Limit = 20,
    ) -> Json:
        """The next rows to mark. Marked in this order, they are a random sample."""
        answers = await read_answers(app, await caller.find(app, workflow_id), task)
        rows = await score.to_check(app.store, answers, limit)
        return Json({"rows": rows, "choices": answers.closed_fields})

    @router.post(
        f"{run}/marks",
        response_model=score.Score,
        openapi_extra=bodies.described(payloads.MarkBody),
    )
    async def mark(
        request: Request, caller: Annotated[Caller, Depends(admit)], workflow_id: str
    ) -> Json:
        """Say whether a row's answer is right. It gives the score by the marks so far."""
        found = await caller.find(app, workflow_id)
        body = await bodies.read(request, payloads.MarkBody, 2 * limits.ANSWER_BYTES)
        answers = await read_answers(app, found, body.task)
        await marks.put_marks(app.store, answers, {body.index: body.verdict})
        return Json(await score.score(app.store, answers))

    @router.get(f"{run}/diff/{{before}}", response_model=payloads.DiffPage)
    async def compared(
        caller: Annotated[Caller, Depends(admit)],
        workflow_id: str,
        before: str,
        expect: Names,
        field: Names,
        task: str | None = None,
        key: str | None = None,
        start: Start = 0,
        limit: Limit = 100,
    ) -> Json:
        """What has changed since the run `before`. Only the admin sees how specialists differ."""
        runs = await caller.find(app, before), await caller.find(app, workflow_id)
        expected = pairs("expect", expect)
        found = await diff.diff(app, *runs, task, key=key, fields=field, expect=expected)
        for each in [] if caller.admin else found["differences"] or []:
            each.update({"before": None, "after": None})
        rows, stop = found["rows"], start + limit
        return Json({**found, "rows": rows[start:stop], "next": stop if stop < len(rows) else None})


def for_the_admin(app: BaseApp, base: str, admit: Admit) -> APIRouter:
    router = APIRouter(prefix=base, tags=["answers"], dependencies=[Depends(admit)])

    @router.get("/marks", response_model=payloads.Marks)
    async def all_marks() -> Json:
        """For the admin only."""
        return Json({"marks": await marks.all_marks(app.store)})

    @router.post(
        "/tune", response_model=tuning.Tuning, openapi_extra=bodies.described(payloads.TuneBody)
    )
    async def tune(request: Request) -> Json:
        """For the admin only. It answers once the search has ended, which may take minutes."""
        body = await bodies.read(request, payloads.TuneBody, limits.BODY_BYTES)
        return Json(await tuning.tune(app, **dict(body)))

    return router

"""Routes that read runs. They are served app-wide, and again under each agent."""

from collections.abc import AsyncIterator
from typing import Annotated, Any
from urllib.parse import quote

from fastapi import APIRouter, Depends, Header, HTTPException, Query, Response

from fanfold.orchestration.records import Run, State
from fanfold.service.app import BaseApp
from fanfold.service.http import payloads
from fanfold.service.http.callers import Admit, Caller
from fanfold.service.http.sending import EventStream, Json
from fanfold.service.results import table
from fanfold.service.runs import ResultPage, RunPage, Standing
from fanfold.service.status import failures, node_status
from fanfold.service.status.transcript import for_its_caller
from fanfold.service.status.types import Progress, Status

INLINE_BYTES = 64 * 1024
EVENTS_AT_ONCE = 5_000

Start = Annotated[int, Query(ge=0, le=10**9)]
Limit = Annotated[int, Query(ge=1, le=500)]
Search = Annotated[str, Query(max_length=200)]
Seq = Annotated[int, Query(ge=0, lt=2**63)]


async def status_of(app: BaseApp, base: str, run_id: str) -> Status:
    def link(task: str) -> str:
        return f"{base}/runs/{run_id}/results/{quote(task)}"

    return await app.status(run_id, inline=INLINE_BYTES, link=link)


def reading(app: BaseApp, base: str, admit: Admit, streaming: bool) -> APIRouter:
    router = APIRouter(prefix=f"{base}/runs", tags=["runs"])

    async def own(workflow_id: str, caller: Annotated[Caller, Depends(admit)]) -> Run:
        return await caller.find(app, workflow_id)

    @router.get("", response_model=RunPage)
    async def list_runs(
        caller: Annotated[Caller, Depends(admit)],
        before: Annotated[float | None, Query(ge=0, le=10**11)] = None,
        limit: Annotated[int, Query(ge=1, le=200)] = 25,
        search: Search = "",
        state: Standing | None = None,
    ) -> Json:
        """The session's runs, or all for the admin. Newest first, without results."""
        return Json(await app.page(caller.viewer, before, limit, search=search, state=state))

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

    @router.get("/{workflow_id}/failures", response_model=failures.Causes)
    async def causes(run: Annotated[Run, Depends(own)]) -> Json:
        """Every failed node, counted by task and code, with the remedy."""
        return Json(await failures.causes(app, run))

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

    @router.get("/{workflow_id}/states/{task}", response_model=node_status.States)
    async def states(
        run: Annotated[Run, Depends(own)],
        task: str,
        start: Start = 0,
        limit: Annotated[int, Query(ge=1, le=10_000)] = 10_000,
    ) -> Json:
        """The first letter of the state of each of a map's items."""
        return Json(await node_status.states(app, run, task, start, limit))

    @router.get("/{workflow_id}/nodes", response_model=node_status.NodePage)
    async def nodes(
        run: Annotated[Run, Depends(own)],
        task: str,
        state: State | None = None,
        start: Start = 0,
        limit: Limit = 100,
    ) -> Json:
        """A map's started items, or with a `task` such as `digest.1` one level of a reduce."""
        return Json(await node_status.nodes(app, run, task, start, limit, state))

    @router.get("/{workflow_id}/nodes/{node_id}", response_model=node_status.NodeDetail)
    async def node(run: Annotated[Run, Depends(own)], node_id: str) -> Json:
        """One task, item (`review[7]`) or call of a reduce (`digest.1[40]`)."""
        return Json(await node_status.node(app, run, node_id))

    @router.get("/{workflow_id}/nodes/{node_id}/transcript", response_model=payloads.Transcript)
    async def transcript(
        caller: Annotated[Caller, Depends(admit)], workflow_id: str, node_id: str
    ) -> Json:
        """Each request and reply. Only the admin sees instructions, settings and tools' results."""
        steps = await app.transcript((await caller.find(app, workflow_id)).id, node_id)
        return Json({"steps": steps if caller.admin else [*map(for_its_caller, steps)]})

    @router.get("/{workflow_id}/events", response_class=EventStream, status_code=200)
    async def events(
        run: Annotated[Run, Depends(own)],
        after: Seq = 0,
        last_event_id: Annotated[str, Header(pattern="^[0-9]{0,18}$")] = "",
        follow: bool = True,
    ) -> EventStream:
        """The run's events until it stops. Without `follow`, up to 5,000 of those so far."""
        after, follow = int(last_event_id or after), follow and streaming
        found = node_status.events(app, run, after=after, follow=follow, until=app.turns.stopping)
        return EventStream(found if follow else _first(EVENTS_AT_ONCE, found))

    @router.get("/{workflow_id}/logs", response_model=payloads.LogPage)
    async def logs(
        caller: Annotated[Caller, Depends(admit)],
        workflow_id: str,
        node: str | None = None,
        after: Seq = 0,
        limit: Limit = 200,
    ) -> Json:
        """For the admin only: entries hold providers' and tools' own text."""
        run = await caller.find(app, workflow_id)
        if not caller.admin:
            raise HTTPException(403, "logs need the admin key")
        entries = [each async for each in _first(limit, app.logs(run.id, node=node, after=after))]
        last = entries[-1]["seq"] if len(entries) == limit else None
        return Json({"entries": entries, "next": last})

    return router


async def _first(count: int, events: AsyncIterator[Any]) -> AsyncIterator[Any]:
    async for event in events:
        yield event
        if not (count := count - 1):
            return

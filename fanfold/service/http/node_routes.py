"""Routes that trace a run: its nodes, failures, timeline, events and logs."""

from collections.abc import AsyncIterator
from typing import Annotated, Any

from fastapi import APIRouter, Depends, Header, HTTPException, Query

from fanfold.orchestration.records import Run, State
from fanfold.service.app import BaseApp
from fanfold.service.http import payloads
from fanfold.service.http.callers import Admit, Caller
from fanfold.service.http.run_routes import Limit, Start, own_run
from fanfold.service.http.sending import EventStream, Json
from fanfold.service.status import failures, node_status
from fanfold.service.status.timeline import Timelines
from fanfold.service.status.timeline.picture import Time, Timeline
from fanfold.service.status.transcript import for_its_caller

EVENTS_AT_ONCE = 5_000

Seq = Annotated[int, Query(ge=0, lt=2**63)]


def tracing(app: BaseApp, base: str, admit: Admit, streaming: bool) -> APIRouter:
    router = APIRouter(prefix=f"{base}/runs", tags=["runs"])
    own, timelines = own_run(app, admit), Timelines(app)

    @router.get("/{workflow_id}/failures", response_model=failures.Causes)
    async def causes(run: Annotated[Run, Depends(own)]) -> Json:
        """Every failed node, counted by task and cause, with the remedy."""
        return Json(await failures.causes(app, run))

    @router.get("/{workflow_id}/timeline", response_model=Timeline)
    async def timeline(run: Annotated[Run, Depends(own)], node: str | None = None) -> Json:
        """Where each task's time went, with the lanes of some of its nodes and that of `node`."""
        return Json(await timelines.of_run(run, node))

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

    @router.get("/{workflow_id}/nodes/{node_id}/time", response_model=Time)
    async def time(run: Annotated[Run, Depends(own)], node_id: str) -> Json:
        """Where its time went, and what it waits for now."""
        return Json(await timelines.of_node(run, node_id))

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

"""An agent's chat routes."""

import asyncio
from collections.abc import AsyncIterator
from typing import Annotated, Any

from fastapi import APIRouter, Depends, HTTPException, Request
from starlette.datastructures import UploadFile

from fanfold import limits
from fanfold.service.app import App
from fanfold.service.coordinator import ChatAnswer, Coordinator, History
from fanfold.service.http import bodies, payloads
from fanfold.service.http.callers import Admit, Caller
from fanfold.service.http.run_routes import status_of
from fanfold.service.http.sending import EventStream, Json, explain
from fanfold.service.status import Status
from fanfold.service.turns import Turns

_FORM = {
    "type": "object",
    "required": ["prompt"],
    "additionalProperties": False,
    "properties": {
        "prompt": {"type": "string", "pattern": r"\S"},
        "file": {"type": "string", "format": "binary", "description": "Becomes ${input}."},
    },
}
_BODY = bodies.described(payloads.TurnBody, **{"multipart/form-data": {"schema": _FORM}})


def chatting(app: App, slug: str, base: str, admit: Admit) -> APIRouter:
    router = APIRouter(prefix=base, tags=["chat"])
    coordinator = Coordinator(app)

    @router.post("/chat", response_model=ChatAnswer, openapi_extra=_BODY)
    async def chat(request: Request, caller: Annotated[Caller, Depends(admit)]) -> Json:
        """One turn. It is finished and kept even if the caller goes away."""
        body = await _read_turn(request)
        turn = coordinator.chat(slug, caller.session, body.prompt, input=body.input)
        return Json(await app.turns.collect(app.turns.begin(turn)))

    @router.post("/chatstream", response_class=EventStream, status_code=200, openapi_extra=_BODY)
    async def chatstream(
        request: Request, caller: Annotated[Caller, Depends(admit)]
    ) -> EventStream:
        """One turn, as events that end with `done` or `error`."""
        body = await _read_turn(request)
        events: asyncio.Queue[Any] = asyncio.Queue()
        turn = app.turns.begin(
            coordinator.chat(
                slug, caller.session, body.prompt, input=body.input, on_event=events.put_nowait
            )
        )
        turn.add_done_callback(lambda _: events.put_nowait(None))
        return EventStream(_narrate(app.turns, caller.session, turn, events))

    @router.get("/history", response_model=History)
    async def history(caller: Annotated[Caller, Depends(admit)]) -> Json:
        return Json(await coordinator.history(slug, caller.session))

    @router.get("/workflows", response_model=payloads.SessionRuns)
    async def workflows(caller: Annotated[Caller, Depends(admit)]) -> Json:
        """The session's 25 newest runs."""
        runs = await app.runs(agent=slug, session=caller.session)
        return Json({"workflows": [await status_of(app, base, run["workflow_id"]) for run in runs]})

    @router.get("/workflow-status", response_model=Status)
    async def workflow_status(workflow_id: str, caller: Annotated[Caller, Depends(admit)]) -> Json:
        run = await caller.find(app, workflow_id)
        return Json(await status_of(app, base, run.id))

    return router


async def _read_turn(request: Request) -> payloads.TurnBody:
    if not request.headers.get("content-type", "").lower().startswith("multipart/form-data"):
        return await bodies.read(request, payloads.TurnBody, limits.BODY_BYTES)
    async with bodies.limited(request, limits.BODY_BYTES).form(max_files=1, max_fields=8) as form:
        turn = bodies.checked(payloads.TurnBody, {"prompt": form.get("prompt")})
        for name, value in form.items():
            if isinstance(value, UploadFile):
                reading = await bodies.upload(value.filename or "file", await value.read())
                turn.input = reading.value
                # In the prompt, both the person and the model see what was left out.
                turn.prompt += "".join(f"\n\n(The attachment: {note})" for note in reading.notes)
            elif name != "prompt":
                raise HTTPException(400, f"{name[:100]!r} is not a file; send it with a file name")
        return turn


async def _narrate(
    turns: Turns, session: str, turn: asyncio.Task[Any], events: asyncio.Queue[Any]
) -> AsyncIterator[dict[str, Any]]:
    yield {"type": "session", "session_id": session}
    while event := await events.get():
        yield event
    try:
        answer = await turns.collect(turn)
    except Exception as error:
        _, told = explain(error)
        yield {"type": "error", "content": told.pop("error"), **told}
    else:
        yield {"type": "done", "usage": answer and answer["usage"]}

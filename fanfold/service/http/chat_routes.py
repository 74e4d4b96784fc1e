"""An agent's chat routes."""

import asyncio
from collections.abc import AsyncIterator
from typing import Annotated, Any

from fastapi import APIRouter, Depends, Header, HTTPException, Query, Request

from fanfold import limits
from fanfold.service.app import BaseApp
from fanfold.service.chat.attachments import READING_NOTE
from fanfold.service.chat.coordinator import ChatAnswer, Coordinator
from fanfold.service.chat.history import History
from fanfold.service.chat.turns import Listener, Turns
from fanfold.service.http import bodies, payloads, uploads
from fanfold.service.http.callers import Admit, Caller
from fanfold.service.http.gate import SESSION_HEADER
from fanfold.service.http.run_routes import status_of
from fanfold.service.http.sending import EventStream, Json, explain
from fanfold.service.status.types import Status

_FIELDS = {
    "prompt": {"type": "string", "pattern": r"\S"},
    "attachment": {"type": "string", "description": payloads.EARLIER_ATTACHMENT},
}
_BODY = bodies.described(payloads.TurnBody, **uploads.described(_FIELDS, "prompt"))

Key = Annotated[
    str | None,
    Header(
        alias="idempotency-key",
        min_length=1,
        max_length=200,
        description="A message that is sent again with its key takes no second turn.",
    ),
]


def chatting(app: BaseApp, slug: str, base: str, admit: Admit) -> APIRouter:
    router = APIRouter(prefix=base, tags=["chat"])
    coordinator = Coordinator(app)

    async def begin(
        request: Request, caller: Caller, key: str | None, on_event: Listener | None = None
    ) -> asyncio.Task[ChatAnswer]:
        if key and not caller.named:
            raise HTTPException(400, f"a key holds within one session; send {SESSION_HEADER} too")
        body, file = await _read_turn(request)
        return app.turns.begin(
            coordinator.chat(
                slug,
                caller.session,
                body.prompt,
                input=body.input,
                file=file,
                attachment=body.attachment,
                key=key,
                on_event=on_event,
            )
        )

    @router.post("/chat", response_model=ChatAnswer, openapi_extra=_BODY)
    async def chat(
        request: Request, caller: Annotated[Caller, Depends(admit)], key: Key = None
    ) -> Json:
        """One turn. It is finished and kept even if the caller goes away."""
        return Json(await app.turns.collect(await begin(request, caller, key)))

    @router.post("/chatstream", response_class=EventStream, status_code=200, openapi_extra=_BODY)
    async def chatstream(
        request: Request, caller: Annotated[Caller, Depends(admit)], key: Key = None
    ) -> EventStream:
        """One turn, as events that end with `done` or `error`."""
        events: asyncio.Queue[Any] = asyncio.Queue()
        turn = await begin(request, caller, key, events.put_nowait)
        turn.add_done_callback(lambda _: events.put_nowait(None))
        return EventStream(_narrate(app.turns, caller.session, turn, events))

    @router.post("/stop")
    async def stop(caller: Annotated[Caller, Depends(admit)]) -> Json:
        """Stop the session's turns that have not ended. Runs that they started go on."""
        return Json({"stopped": await coordinator.stop(slug, caller.session)})

    @router.get("/history", response_model=History)
    async def history(
        caller: Annotated[Caller, Depends(admit)],
        limit: Annotated[int | None, Query(ge=1, le=10**9)] = None,
    ) -> Json:
        """The latest 200 messages, or `limit` of them, and the turns that have not ended."""
        return Json(await coordinator.history(slug, caller.session, limit))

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


async def _read_turn(request: Request) -> tuple[payloads.TurnBody, str | None]:
    """The turn, and the name of its file."""
    if not uploads.is_form(request):
        return await bodies.read(request, payloads.TurnBody, limits.BODY_BYTES), None
    fields, file = await uploads.read_form(request, *_FIELDS)
    turn = bodies.checked(payloads.TurnBody, dict.fromkeys(_FIELDS) | fields)
    if not file:
        return turn, None
    turn.input = file.value
    # In the prompt, both the person and the model see how it was read and what was left out.
    turn.prompt += "".join(f"{READING_NOTE}{note})" for note in file.notes)
    return turn, file.name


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

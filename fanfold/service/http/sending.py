"""Replies: JSON, errors as `{error}`, and server-sent events."""

import asyncio
from collections.abc import AsyncIterator
from dataclasses import asdict
from typing import Any

from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect
from starlette.responses import JSONResponse, StreamingResponse

from fanfold.errors import Conflict, Failure, Invalid, NotFound, Problem, StoreError
from fanfold.logs import log
from fanfold.values import encode

KEEP_ALIVE = 15
"""Seconds. Proxies drop a stream that stays silent."""


class Json(JSONResponse):
    def render(self, content: Any) -> bytes:
        return encode(content)


def refusal(error: Exception) -> Json:
    status, body = explain(error)
    return Json(body, status, error.headers if isinstance(error, HTTPException) else None)


def explain(error: Exception) -> tuple[int, dict[str, Any]]:
    """A status, and what the caller may be told. The rest goes to the log."""
    match error:
        case HTTPException():
            return error.status_code, {"error": error.detail}
        case RequestValidationError():
            places = ((".".join(map(str, each["loc"])), each["msg"]) for each in error.errors())
            return explain(Invalid(*(Problem("request_invalid", *place) for place in places)))
        case Invalid():
            return 400, {"error": str(error), "problems": list(map(asdict, error.problems))}
        case ClientDisconnect():
            return 400, {"error": "the request ended early"}
        case NotFound():
            return 404, {"error": str(error)}
        case Conflict():
            return 409, {"error": str(error)}
        case Failure():
            return 500, {"error": str(error), "error_code": error.code}
    log.error("request_failed", exc_info=error)
    if isinstance(error, StoreError):
        return 503, {"error": "the store is unavailable; the server's log has the cause"}
    return 500, {"error": "the request failed; the server's log has the cause"}


class EventStream(StreamingResponse):
    """Sends `events` until they end or `until` is set. An event's `seq` is its id."""

    media_type = "text/event-stream"

    def __init__(self, events: AsyncIterator[Any], until: asyncio.Event | None = None) -> None:
        frames = _frames(events, until or asyncio.Event())
        super().__init__(frames, headers={"x-accel-buffering": "no"})


async def _frames(events: AsyncIterator[Any], until: asyncio.Event) -> AsyncIterator[bytes]:
    stop = asyncio.create_task(until.wait())
    coming = asyncio.ensure_future(anext(events, None))
    try:
        while not stop.done():
            await asyncio.wait([coming, stop], timeout=KEEP_ALIVE, return_when="FIRST_COMPLETED")
            if not coming.done():
                yield b":\n\n"
            elif event := coming.result():
                name = b"id: %d\n" % event["seq"] if "seq" in event else b""
                yield b"%sdata: %s\n\n" % (name, encode(event))
                coming = asyncio.ensure_future(anext(events, None))
            else:
                return
    finally:
        stop.cancel()
        coming.cancel()

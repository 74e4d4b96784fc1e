"""Replies: JSON, errors as `{error}`, and server-sent events."""

from collections.abc import AsyncIterator
from dataclasses import asdict
from typing import Any

from fastapi.exceptions import RequestValidationError
from sse_starlette import EventSourceResponse, ServerSentEvent
from sse_starlette.sse import AppStatus
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect
from starlette.responses import JSONResponse

from fanfold.errors import Conflict, Failure, Invalid, NotFound, Problem, Stopping, StoreError
from fanfold.logs import log
from fanfold.values import encode

# The library would cut every stream at a stop. Ours end by themselves, so that a turn or an MCP
# call in flight can still give its reply.
AppStatus.disable_automatic_graceful_drain()  # type: ignore[no-untyped-call]


class Json(JSONResponse):
    def render(self, content: Any) -> bytes:
        return encode(content)


def error_response(error: Exception) -> Json:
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
        case Stopping():
            return 503, {"error": str(error)}
        case Failure():
            return 500, {"error": str(error), "error_code": error.code}
    log.error("request_failed", exc_info=error)
    if isinstance(error, StoreError):
        return 503, {"error": "the store is unavailable; the server's log has the cause"}
    return 500, {"error": "the request failed; the server's log has the cause"}


class EventStream(EventSourceResponse):
    """Each event is one line of JSON. Its `seq`, if it has one, is its id."""

    def __init__(self, events: AsyncIterator[Any]) -> None:
        super().__init__((_frame(event) async for event in events), sep="\n")


def _frame(event: dict[str, Any]) -> ServerSentEvent:
    id = str(event["seq"]) if "seq" in event else None
    return ServerSentEvent(encode(event).decode(), id=id, sep="\n")

"""What every request passes through: screening, its session, and the reply's standing headers."""

import re
import secrets

from fastapi import HTTPException, Request
from starlette.datastructures import MutableHeaders
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from fanfold.logs import log
from fanfold.service.http.access import Access
from fanfold.service.http.sending import error_response
from fanfold.service.visibility import SESSION

SESSION_HEADER = "x-ms-session-id"

_STANDING = {
    "cache-control": "no-store",
    "content-security-policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
        "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
        "require-trusted-types-for 'script'"
    ),
    "referrer-policy": "same-origin",
    "x-content-type-options": "nosniff",
}


class Gate:
    def __init__(self, app: ASGIApp, access: Access) -> None:
        self._next = app
        self._access = access

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._next(scope, receive, send)
        request, begun = Request(scope), False

        async def reply(message: Message) -> None:
            nonlocal begun
            if message["type"] == "http.response.start":
                begun = True
                message.setdefault("headers", [])
                headers = MutableHeaders(scope=message)
                for name, value in _STANDING.items():
                    headers.setdefault(name, value)
                # It is read only now, because a route may move a retry into its first session.
                if session := getattr(request.state, "session", None):
                    headers.setdefault(SESSION_HEADER, session)
            await send(message)

        try:
            self._access.screen(request)
            request.state.session = _session(request)
            await self._next(scope, receive, reply)
        except Exception as error:
            if begun:
                log.error("stream_failed", path=scope["path"], exc_info=error)
            else:
                await error_response(error)(scope, receive, reply)


def _session(request: Request) -> str:
    session = request.headers.get(SESSION_HEADER, secrets.token_hex(16))
    if not re.fullmatch(SESSION, session):
        raise HTTPException(400, f"{SESSION_HEADER} takes 1 to 128 of A-Z a-z 0-9 . _ -")
    return session

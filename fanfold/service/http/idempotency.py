"""The `Idempotency-Key` header. A key holds within a session, so a retry must be in the first's."""

from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from typing import Annotated

from fastapi import Header, HTTPException, Request

from fanfold.errors import Invalid
from fanfold.service import receipts
from fanfold.service.app import BaseApp
from fanfold.service.http import entra
from fanfold.service.http.access import key_in
from fanfold.service.http.gate import SESSION_HEADER
from fanfold.specialists.catalog import Auth

HEADER = "idempotency-key"
LONGEST = 200
DESCRIPTION = (
    "A request that is sent again with its key does its work once. With another body, it gets 409. "
    f"A key holds within the session, or without {SESSION_HEADER} among the requests that have the "
    "same credentials."
)
PARAMETER = {
    "name": HEADER,
    "in": "header",
    "description": DESCRIPTION,
    "schema": {"type": "string", "minLength": 1, "maxLength": LONGEST},
}
"""The header in OpenAPI, for a route that is not FastAPI's."""

Key = Annotated[
    str | None, Header(alias=HEADER, min_length=1, max_length=LONGEST, description=DESCRIPTION)
]


def key_of(request: Request) -> str | None:
    """`Key`, for a route that is not FastAPI's."""
    key = request.headers.get(HEADER)
    if key is not None and not 1 <= len(key) <= LONGEST:
        raise HTTPException(400, f"{HEADER} takes 1 to {LONGEST} characters")
    return key


@asynccontextmanager
async def in_first_session(
    app: BaseApp, request: Request, auth: Auth, route: str, key: str | None, body: bytes
) -> AsyncIterator[Callable[[], Awaitable[None]]]:
    """Give a request with a key and no session the one that was made up for its first sending.

    That session is stored, because one that was derived from the key could be guessed from it.
    If the request is refused, `Invalid` frees the key, and so does the function that this yields.
    """
    if not key or SESSION_HEADER in request.headers:
        yield _nothing
        return
    async with receipts.holding(
        app, ("session", route, *_sender(request, auth), key), body
    ) as held:
        if held.kept:
            request.state.session = held.kept
            yield _nothing
            return
        await held.save(request.state.session)
        try:
            yield held.release
        except Invalid:
            await held.release()
            raise


async def _nothing() -> None:
    pass


def _sender(request: Request, auth: Auth) -> tuple[str, str]:
    # A token that the route does not check may be new in each request.
    checks_key = auth.mode in ("function", "admin")
    return key_in(request) if checks_key else "", entra.identity(request)

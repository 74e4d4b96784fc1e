"""Access under the host's keys. The host checks a key, but does not say which one it was."""

import secrets
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Literal

from fastapi import HTTPException, Request

from fanfold.service.http.access import KEY_HEADER, key_in, own_names, refuse_other_sites, usable
from fanfold.service.http.entra import check_principal
from fanfold.specialists.catalog import Auth

Level = Literal["anonymous", "function", "admin"]
ADMIN_KEY = "FANFOLD_ADMIN_KEY"

_checked: ContextVar[Level] = ContextVar("checked", default="anonymous")


def level_of(auth: Auth) -> Level:
    """What the host is to ask for. Entra's caller has no key."""
    return "anonymous" if auth.mode == "entra" else auth.mode


@contextmanager
def checked(level: Level) -> Iterator[None]:
    """Within it, the caller is known to have passed the host at this level."""
    token = _checked.set(level)
    try:
        yield
    finally:
        _checked.reset(token)


class HostKeys:
    """Trusts the function that a request came through, never its path: routes can overlap."""

    def __init__(self, env: Mapping[str, str]) -> None:
        setting = env.get(ADMIN_KEY, "").strip()
        self._admin_key = usable(setting, ADMIN_KEY).encode() if setting else None
        self._names = own_names(env)
        self._env = env

    def screen(self, request: Request) -> None:
        refuse_other_sites(request, self._names)

    def admit(self, request: Request, auth: Auth) -> bool:
        level, key = _checked.get(), self._admin_key
        admin = level == "admin" or bool(
            key and secrets.compare_digest(key_in(request).encode(), key)
        )
        if auth.mode == "entra":
            check_principal(request, auth, self._env)
        elif auth.mode != "anonymous" and not admin:
            if level == "anonymous":
                raise HTTPException(401, f"send a valid key as {KEY_HEADER}")
            if auth.mode == "admin":
                raise HTTPException(403, f"this needs the host key that {ADMIN_KEY} holds")
        return admin

"""Who may call what. A host that checks keys itself supplies an `Access` of its own."""

import ipaddress
import os
import secrets
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol, Self
from urllib.parse import urlsplit

from fastapi import HTTPException, Request

from fanfold import limits
from fanfold.errors import Invalid, Problem, StoreError
from fanfold.logs import conceal
from fanfold.service.http.entra import check_principal
from fanfold.service.http.meter import Meter
from fanfold.specialists.catalog import Auth

KEY_HEADER = "x-functions-key"


class Access(Protocol):
    """Both methods refuse by raising `HTTPException`."""

    def screen(self, request: Request) -> None:
        """Look at every request, before it is routed."""

    def admit(self, request: Request, auth: Auth) -> bool:
        """Check the caller against a route's `auth`. True for the admin."""


@dataclass(frozen=True)
class Keys:
    """Access by a key and an admin key, for a server that nothing else protects."""

    key: str = field(repr=False)
    admin_key: str = field(repr=False)
    env: Mapping[str, str] = field(repr=False)
    names: frozenset[str] = frozenset()
    """What the server may be called, besides `localhost` and its addresses."""
    meters: defaultdict[str, Meter] = field(default_factory=lambda: defaultdict(Meter))
    """Each auth mode has its own, so that a flood on an anonymous route shuts no key out."""

    @classmethod
    def load(cls, home: Path, env: Mapping[str, str], host: str = "") -> Self:
        key = _key(env, "FANFOLD_KEY", home / "key")
        admin_key = _key(env, "FANFOLD_ADMIN_KEY", home / "admin-key")
        if key == admin_key:
            message = "is the same as FANFOLD_KEY, which would make every caller the admin"
            raise Invalid(Problem("key_shared", "FANFOLD_ADMIN_KEY", message))
        return cls(key, admin_key, env, own_names(env, host))

    def screen(self, request: Request) -> None:
        host = request.headers.get("host", "")
        # A foreign page reaches a private server by pointing a name of its own at it.
        if not ((name := _hostname(host)) in self.names or _is_local_or_address(name)):
            raise HTTPException(421, f"unknown host {name[:100]!r}; add it to FANFOLD_HOSTS")
        refuse_other_sites(request, self.names)

    def admit(self, request: Request, auth: Auth) -> bool:
        presented = key_in(request).encode()
        admin = secrets.compare_digest(presented, self.admin_key.encode())
        if auth.mode == "entra":
            check_principal(request, auth, self.env)
        elif auth.mode != "anonymous" and not admin:
            if not secrets.compare_digest(presented, self.key.encode()):
                message = f"send a valid key as {KEY_HEADER}, or as a bearer token"
                raise HTTPException(401, message, {"www-authenticate": "Bearer"})
            if auth.mode == "admin":
                raise HTTPException(403, "this needs the admin key")
        if not admin:
            self.meters[auth.mode].count(request)
        return admin


def own_names(env: Mapping[str, str], host: str = "") -> frozenset[str]:
    names = [host, env.get("WEBSITE_HOSTNAME", ""), *env.get("FANFOLD_HOSTS", "").split(",")]
    found = (_hostname(name.strip()) for name in names)
    # Addresses are left out, because any program on this machine may serve pages from one.
    return frozenset(name for name in found if name and not _is_local_or_address(name))


def refuse_other_sites(request: Request, names: frozenset[str]) -> None:
    origin = request.headers.get("origin")
    if origin and _hostname(origin) in names:
        return
    if origin and origin.partition("://")[2].lower() != request.headers.get("host", "").lower():
        raise HTTPException(403, "requests from other sites are refused")
    # An image or a script names no origin. Following a link to the page is harmless.
    foreign = request.headers.get("sec-fetch-site") in ("cross-site", "same-site")
    if foreign and request.headers.get("sec-fetch-dest") != "document":
        raise HTTPException(403, "requests from other sites are refused")


def key_in(request: Request) -> str:
    scheme, _, token = request.headers.get("authorization", "").partition(" ")
    bearer = token.strip() if scheme.lower() == "bearer" else ""
    return request.headers.get(KEY_HEADER) or request.query_params.get("code") or bearer


def _hostname(place: str) -> str:
    try:
        return urlsplit(place if "//" in place else f"//{place}").hostname or ""
    except ValueError:
        return ""


def _is_local_or_address(name: str) -> bool:
    try:
        return name == "localhost" or bool(ipaddress.ip_address(name))
    except ValueError:
        return False


def _key(env: Mapping[str, str], variable: str, file: Path) -> str:
    presented = env.get(variable, "").strip()
    return usable(presented or _kept(file), variable if presented else str(file))


def usable(key: str, place: str) -> str:
    if len(key) < limits.SHORTEST_KEY or not (key.isascii() and key.isprintable()):
        message = f"a key needs at least {limits.SHORTEST_KEY} ASCII characters"
        raise Invalid(Problem("key_weak", place, message))
    conceal(key)
    return key


def _kept(file: Path) -> str:
    try:
        file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with open(file, "a+", opener=lambda path, flags: os.open(path, flags, 0o600)) as kept:
            kept.seek(0)
            if not (key := kept.read().strip()):
                kept.write(key := secrets.token_urlsafe(32))
    except OSError as error:
        raise StoreError(f"cannot keep a key in {file}: {error.strerror}") from error
    return key

"""The caller whom App Service authentication has signed in with Microsoft Entra."""

import base64
from collections.abc import Mapping

import msgspec
from fastapi import HTTPException, Request

from fanfold.specialists.catalog import Auth

_SIGN_IN_SETTINGS = ("WEBSITE_AUTH_ENABLED", "AZURE_FUNCTIONS_AGENTS_ENTRA_EASY_AUTH")
_TENANT = ("tid", "http://schemas.microsoft.com/identity/claims/tenantid")
_OBJECT = ("oid", "http://schemas.microsoft.com/identity/claims/objectidentifier")
_CLIENT = ("appid", "azp")


class _Claim(msgspec.Struct):
    typ: str
    val: str


class _Principal(msgspec.Struct):
    auth_typ: str
    claims: list[_Claim]

    def values(self, *types: str) -> set[str]:
        return {claim.val.lower() for claim in self.claims if claim.typ in types}


def _principal(request: Request) -> _Principal:
    try:
        header = base64.b64decode(request.headers.get("x-ms-client-principal", ""), validate=True)
        return msgspec.json.decode(header, type=_Principal)
    except (ValueError, RecursionError):
        return _Principal("", [])


def identity(request: Request) -> str:
    """Who is signed in, by the claims that a new token does not change. It is empty for nobody."""
    return " ".join(sorted(_principal(request).values(*_TENANT, *_OBJECT, *_CLIENT)))


def check_principal(request: Request, auth: Auth, env: Mapping[str, str]) -> None:
    """Anyone can write this header, unless App Service authentication stands in front."""
    if not any(env.get(name, "").lower() in ("true", "1") for name in _SIGN_IN_SETTINGS):
        raise HTTPException(401, "entra needs App Service authentication in front of the app")
    principal = _principal(request)
    if principal.auth_typ.lower() not in ("aad", "azureactivedirectory"):
        raise HTTPException(401, "sign in with Microsoft Entra")
    for allowed, claims in (
        ((auth.tenant_id,) if auth.tenant_id else (), _TENANT),
        (auth.allowed_audiences, ("aud",)),
        (auth.allowed_client_ids, _CLIENT),
    ):
        if allowed and not principal.values(*claims) & {each.lower() for each in allowed}:
            raise HTTPException(403, "this identity is not allowed here")

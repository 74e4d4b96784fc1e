"""The OpenAPI description, with what FastAPI cannot see: keys, sessions, triggers and errors."""

from copy import deepcopy
from typing import Any

from fastapi import APIRouter, Depends, FastAPI

from fanfold.service.http import payloads, trigger_routes
from fanfold.service.http.access import KEY_HEADER
from fanfold.service.http.callers import Admit
from fanfold.service.http.gate import SESSION_HEADER
from fanfold.service.http.sending import EventStream, Json
from fanfold.service.visibility import SESSION
from fanfold.specialists.catalog import Catalog

_ERROR = {"application/json": {"schema": {"$ref": "#/components/schemas/Refusal"}}}
REFUSALS: dict[int | str, dict[str, Any]] = {
    "4XX": {"model": payloads.ErrorBody, "description": "Refused."},
    "5XX": {
        "model": payloads.ErrorBody,
        "description": "The agent, the store or the server failed.",
    },
}
_DATA = {"type": "string", "contentMediaType": "application/json"}
_EVENTS = {EventStream.media_type: {"schema": {"type": "object", "properties": {"data": _DATA}}}}
_SESSION = {
    "name": SESSION_HEADER,
    "in": "header",
    "description": "Made up if absent, and always sent back.",
    "schema": {"type": "string", "pattern": SESSION},
}


def route(api: FastAPI, catalog: Catalog, admit: Admit) -> APIRouter:
    base = catalog.base_path
    router = APIRouter(include_in_schema=False, dependencies=[Depends(admit)])

    @router.get(f"{base}/openapi.json")
    async def openapi() -> Json:
        document = deepcopy(api.openapi())
        key = {"type": "apiKey", "in": "header", "name": KEY_HEADER}
        document["components"]["securitySchemes"] = {"key": key}
        for path, method, fired in trigger_routes.described(catalog):
            for status, refusal in REFUSALS.items():
                fired["responses"][status] = {"description": refusal["description"]}
            document["paths"].setdefault(path, {}).setdefault(method, fired)
        for path, operations in document["paths"].items():
            for operation in operations.values():
                is_probe = path in (f"{base}/health", f"{base}/ready")
                operation.setdefault("security", [] if is_probe else [{"key": []}])
                operation.setdefault("parameters", []).append(_SESSION)
                for reply in operation["responses"].values():
                    if EventStream.media_type in reply.get("content", ()):
                        reply["content"] = _EVENTS
                # FastAPI gives a stream's errors the stream's media type.
                for status in REFUSALS:
                    operation["responses"][status]["content"] = _ERROR
        return Json(document)

    return router

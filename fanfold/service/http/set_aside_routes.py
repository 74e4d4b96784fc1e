"""The routes for the messages that queue and timer triggers have set aside."""

from fastapi import APIRouter, Depends

from fanfold.service.app import BaseApp
from fanfold.service.http.access import Access
from fanfold.service.http.callers import admitting
from fanfold.service.http.sending import Json
from fanfold.service.triggers import set_aside
from fanfold.specialists.catalog import Auth


def set_aside_routes(app: BaseApp, base: str, access: Access) -> APIRouter:
    admin = Depends(admitting(access, Auth("admin")))
    router = APIRouter(prefix=f"{base}/set-aside", tags=["app"], dependencies=[admin])

    @router.get("")
    async def messages() -> Json:
        """For the admin only: queue messages that failed too often, newest first."""
        return Json({"messages": await set_aside.listed(app)})

    @router.post("/{id}/resend", response_model=set_aside.Fate)
    async def resend(id: str) -> Json:
        """Put the message back on its queue, under the new id that is returned."""
        return Json(await set_aside.resend(app, id))

    @router.get("/{id}/fate", response_model=set_aside.Fate)
    async def fate(id: str, queue: str) -> Json:
        """What has become of a message, by the `id` and `queue` that a resend gave."""
        return Json(await set_aside.fate(app, queue, id))

    @router.post("/{id}/discard")
    async def discard(id: str) -> Json:
        """Delete the message for good."""
        await set_aside.discard(app, id)
        return Json({"id": id})

    return router

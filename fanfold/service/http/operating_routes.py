"""Routes that stop, resume and answer runs. They are served app-wide, and under each agent."""

from collections.abc import Awaitable, Callable
from typing import Annotated

from fastapi import APIRouter, Depends, HTTPException, Request
from pydantic import BaseModel

from fanfold import limits
from fanfold.service.app import BaseApp
from fanfold.service.estimates.approving import Approving, approving
from fanfold.service.http import bodies, payloads
from fanfold.service.http.callers import Admit, Caller, may_choose
from fanfold.service.http.run_routes import status_of
from fanfold.service.http.sending import Json
from fanfold.service.status.types import Status

Endpoint = Callable[..., Awaitable[Json]]
Stop = Callable[[str, str], Awaitable[None]]


def operating(app: BaseApp, base: str, admit: Admit) -> APIRouter:
    router = APIRouter(prefix=f"{base}/runs/{{workflow_id}}", tags=["runs"])

    def post(path: str, body: type[BaseModel]) -> Callable[[Endpoint], Endpoint]:
        return router.post(path, response_model=Status, openapi_extra=bodies.described(body))

    async def stop(request: Request, run_id: str, caller: Caller, how: Stop, did: str) -> Json:
        run = await caller.find(app, run_id)
        body = await bodies.read(request, payloads.StopBody)
        await how(run.id, body.reason or f"{did} by the {'operator' if caller.admin else 'user'}")
        return Json(await status_of(app, base, run.id))

    @post("/cancel", payloads.StopBody)
    async def cancel(
        request: Request, workflow_id: str, caller: Annotated[Caller, Depends(admit)]
    ) -> Json:
        """Interrupt the run. Finished results are kept, and it can be resumed."""
        return await stop(request, workflow_id, caller, app.cancel, "canceled")

    @post("/terminate", payloads.StopBody)
    async def terminate(
        request: Request, workflow_id: str, caller: Annotated[Caller, Depends(admit)]
    ) -> Json:
        """End the run for good."""
        return await stop(request, workflow_id, caller, app.terminate, "terminated")

    @post("/resume", payloads.ResumeBody)
    async def resume(
        request: Request, workflow_id: str, caller: Annotated[Caller, Depends(admit)]
    ) -> Json:
        """Run again what is unfinished or failed."""
        run = await caller.find(app, workflow_id)
        body = await bodies.read(request, payloads.ResumeBody)
        if (body.max_tokens or body.max_cost) and not caller.admin:
            raise HTTPException(403, "only the admin may change max_tokens or max_cost")
        economy = may_choose(body.economy, admin=caller.admin)
        await app.resume(
            run.id, max_tokens=body.max_tokens, max_cost=body.max_cost, economy=economy
        )
        return Json(await status_of(app, base, run.id))

    @post("/requests/{request_id}", payloads.AnswerBody)
    async def respond(
        request: Request,
        workflow_id: str,
        request_id: str,
        caller: Annotated[Caller, Depends(admit)],
    ) -> Json:
        """Answer one of the run's `pending` requests. An answer counts once."""
        run = await caller.find(app, workflow_id)
        body = await bodies.read(request, payloads.AnswerBody, 2 * limits.ANSWER_BYTES)
        await app.respond(run.id, request_id, body.response)
        return Json(await status_of(app, base, run.id))

    @router.get("/requests/{request_id}/cost", response_model=Approving)
    async def cost(
        workflow_id: str, request_id: str, caller: Annotated[Caller, Depends(admit)]
    ) -> Json:
        """What the run will buy if this approval is given."""
        return Json(await approving(app, await caller.find(app, workflow_id), request_id))

    return router

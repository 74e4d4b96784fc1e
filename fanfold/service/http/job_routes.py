"""Routes that start a run's plan again. They are served app-wide, and under each agent."""

import json
from typing import Annotated, Any

from fastapi import APIRouter, Depends, HTTPException, Path, Request, Response
from msgspec.structs import replace

from fanfold.errors import Conflict
from fanfold.orchestration.records import Run
from fanfold.service import jobs
from fanfold.service.app import BaseApp
from fanfold.service.http import bodies, payloads, uploads
from fanfold.service.http.callers import Admit, Caller
from fanfold.service.http.gate import SESSION_HEADER
from fanfold.service.http.idempotency import Key
from fanfold.service.http.run_routes import own_run
from fanfold.service.http.sending import Json

JobId = Annotated[str, Path(pattern="^[0-9a-f]{32}$")]

_STARTS: dict[str, Any] = {
    "status_code": 202,
    "response_model": payloads.Started,
    "openapi_extra": {"requestBody": {"required": True, "content": uploads.described({}, "file")}},
}


def repeating(app: BaseApp, base: str, admit: Admit) -> APIRouter:
    router = APIRouter(prefix=base, tags=["jobs"])
    own = own_run(app, admit)

    def started(run_id: str, notes: list[str]) -> Json:
        return Json({"workflow_id": run_id, "href": f"{base}/runs/{run_id}", "notes": notes}, 202)

    async def start(job: jobs.Job, request: Request, caller: Caller, key: str | None) -> Json:
        if key and not caller.named:
            raise HTTPException(400, f"a key holds within one session; send {SESSION_HEADER} too")
        _, file = await uploads.read_form(request) if uploads.is_form(request) else ({}, None)
        if not file:
            raise HTTPException(400, f"send the new input as `file`, in {uploads.MULTIPART}")
        run_id = await jobs.start(app, job, file.value, file.name, caller.session, key)
        return started(run_id, file.notes)

    @router.post("/runs/{workflow_id}/whole", status_code=202, response_model=payloads.Started)
    async def whole(trial: Annotated[Run, Depends(own)]) -> Json:
        """Start the whole plan of a trial, on the trial's input. A second call gives that run."""
        return started(await jobs.start_whole(app, trial), [])

    @router.post("/runs/{workflow_id}/again", **_STARTS)
    async def again(
        request: Request,
        caller: Annotated[Caller, Depends(admit)],
        workflow_id: str,
        key: Key = None,
    ) -> Json:
        """Start the run's plan on another file, in the caller's session."""
        job = await jobs.job_of(app, await caller.find(app, workflow_id))
        return await start(job, request, caller, key)

    @router.get("/runs/{workflow_id}/workflow")
    async def workflow(run: Annotated[Run, Depends(own)]) -> Response:
        """The run's plan, as a file for the folder `workflows/`."""
        job = await jobs.job_of(app, run)
        if isinstance(job.plan, str):
            raise Conflict(f"this is a run of the workflow {job.plan}, which has its file already")
        saved = {"description": job.name, "agent": job.owner, **job.plan}
        headers = {"content-disposition": f'attachment; filename="{job.file_name}"'}
        text = json.dumps(saved, indent=2, ensure_ascii=False)
        return Response(f"{text}\n", media_type=Json.media_type, headers=headers)

    @router.post(
        "/runs/{workflow_id}/job",
        status_code=201,
        response_model=payloads.KeptJob,
        openapi_extra=bodies.described(payloads.JobBody),
    )
    async def keep(request: Request, run: Annotated[Run, Depends(own)]) -> Json:
        """Keep the run's plan under a name. Whoever has the job's id can start it."""
        name = (await bodies.read(request, payloads.JobBody)).name.strip()
        job = replace(await jobs.job_of(app, run), name=name)
        return Json({"job_id": await jobs.keep(app, job), "name": name, "agent": job.owner}, 201)

    @router.post("/jobs/{job_id}/runs", **_STARTS)
    async def run_job(
        request: Request, caller: Annotated[Caller, Depends(admit)], job_id: JobId, key: Key = None
    ) -> Json:
        """Start a kept job on a file, in the caller's session."""
        return await start(await jobs.find(app, job_id, caller.agent), request, caller, key)

    @router.post("/jobs/{job_id}/delete")
    async def delete(caller: Annotated[Caller, Depends(admit)], job_id: JobId) -> Json:
        """Its runs stay."""
        await jobs.find(app, job_id, caller.agent)
        await jobs.delete(app, job_id)
        return Json({"deleted": True})

    return router

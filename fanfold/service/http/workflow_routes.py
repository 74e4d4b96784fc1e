"""The routes of a named workflow, in the shape of agent-framework's own Functions host."""

import secrets
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Annotated, Any

from fastapi import APIRouter, Depends, HTTPException, Path, Query, Request

from fanfold import limits
from fanfold.errors import Invalid, NotFound, suggest
from fanfold.orchestration.records import Run
from fanfold.service.app import BaseApp
from fanfold.service.http import bodies, idempotency
from fanfold.service.http.access import Access
from fanfold.service.http.callers import Admit, Caller
from fanfold.service.http.sending import Json
from fanfold.service.status.run_status import final_result, why_unfinished
from fanfold.service.status.types import Pending, Status
from fanfold.service.visibility import HTTP_SESSION, MCP_SESSION
from fanfold.service.workflows import NamedWorkflow
from fanfold.specialists.catalog import Auth
from fanfold.values import decode, digest, encode

InstanceId = Annotated[str, Path(alias="instanceId")]

_ANY_JSON: dict[str, Any] = {"application/json": {"schema": {}}}


def auth_of(app: BaseApp, owner: str) -> Auth:
    """An agent that asks for more than the key is not to be reached through its workflows."""
    agent = app.catalog.agents.get(owner)
    return agent.endpoints.auth if agent else Auth()


def may_use_tool(app: BaseApp, access: Access, request: Request, tool: str) -> bool:
    workflow = app.workflows.get(tool)
    owner = workflow.owner if workflow and workflow.metadata.mcp_tool_enabled else tool
    try:
        access.admit(request, auth_of(app, owner))
    except HTTPException:
        return False
    return True


def named(app: BaseApp, base: str, access: Access, keyed: Admit) -> APIRouter:
    router = APIRouter(prefix=f"{base}/workflow/{{name}}", tags=["workflows"])

    async def served(
        request: Request, name: str, caller: Annotated[Caller, Depends(keyed)]
    ) -> NamedWorkflow:
        found = {n: w for n, w in app.workflows.items() if w.metadata.http_endpoints_enabled}
        if name not in found:
            raise NotFound(f"no workflow is named {name[:100]!r}; {suggest(name, found)}")
        if not caller.admin:
            access.admit(request, auth_of(app, found[name].owner))
        return found[name]

    async def own(
        instance: InstanceId,
        workflow: Annotated[NamedWorkflow, Depends(served)],
        caller: Annotated[Caller, Depends(keyed)],
    ) -> Run:
        """The run with this id, or the one that this `runId` began."""
        by_id = (HTTP_SESSION, MCP_SESSION)
        viewer = replace(caller.viewer, by_id=by_id, workflows={workflow.name})
        by_key = app.run_id(instance, workflow.owner, _session(workflow, instance))
        if run := await app.look_up(instance, viewer) or await app.look_up(by_key, viewer):
            return run
        raise NotFound(f"no run has the id {instance[:100]!r}")

    def home(request: Request, workflow: NamedWorkflow) -> str:
        return f"{request.url.scheme}://{request.url.netloc}{base}/workflow/{workflow.name}"

    @router.post(
        "/run",
        status_code=202,
        responses={200: {"description": "It was waited for, and has ended."}},
        openapi_extra={
            "requestBody": {"required": True, "content": _ANY_JSON | {"text/plain": {}}}
        },
    )
    async def run(
        request: Request,
        workflow: Annotated[NamedWorkflow, Depends(served)],
        given_id: Annotated[str | None, Query(alias="runId", min_length=1, max_length=100)] = None,
        wait: Annotated[bool, Query(alias="waitForResponse")] = False,
        seconds: Annotated[int, Query(alias="timeoutSeconds", ge=1, le=200)] = 10,
        fresh: bool = False,
        economy: bool = False,
        key: idempotency.Key = None,
    ) -> Json:
        """The body is the input. The same `runId`, or without one the same key, gives one run."""
        input = await _input(request)
        begin = partial(app.start, workflow.name, input, fresh=fresh, economy=economy or None)
        if key and not given_id:
            route = f"workflow/{workflow.name}"
            async with idempotency.in_first_session(
                app, request, Auth(), route, key, encode(input)
            ):
                # Unlike a `runId`, a key is its caller's own, and lets nobody look the run up.
                session = _session(workflow, digest(request.state.session, key))
                run_id = await begin(key=key, session=session)
        else:
            session = _session(workflow, given_id or secrets.token_hex(8))
            run_id = await begin(key=given_id, session=session)
        place = home(request, workflow)
        if wait and not (run := await app.settle(run_id, seconds, asked=True)).active:
            return Json(_status(await app.final_status(run), workflow, place))
        links = {
            "statusQueryGetUri": f"{place}/status/{run_id}",
            "respondUri": f"{place}/respond/{run_id}/{{requestId}}",
        }
        return Json({"instanceId": run_id, **links, "message": "The workflow has started."}, 202)

    @router.get("/status/{instanceId}")
    async def status(
        request: Request,
        workflow: Annotated[NamedWorkflow, Depends(served)],
        run: Annotated[Run, Depends(own)],
    ) -> Json:
        return Json(_status(await app.final_status(run), workflow, home(request, workflow)))

    @router.post(
        "/respond/{instanceId}/{requestId}",
        openapi_extra={"requestBody": {"required": True, "content": _ANY_JSON}},
    )
    async def respond(
        request: Request,
        run: Annotated[Run, Depends(own)],
        request_id: Annotated[str, Path(alias="requestId")],
    ) -> Json:
        """The body is the answer, which counts once. At an approval, `false` refuses."""
        content = await bodies.limited(request, 2 * limits.ANSWER_BYTES).body()
        await app.respond(run.id, request_id, await bodies.parse("body.json", content))
        message = "The answer was delivered."
        return Json({"message": message, "instanceId": run.id, "requestId": request_id})

    return router


def _session(workflow: NamedWorkflow, key: str) -> str:
    return HTTP_SESSION + digest(workflow.name, key)[:16]


async def _input(request: Request) -> Any:
    """JSON, CSV or text, by its type. `curl -d` says neither, and is then read as what it is."""
    content = await bodies.limited(request, limits.BODY_BYTES).body()
    if not content.strip():
        raise HTTPException(400, "the body is empty; send the workflow's input as JSON or text")
    kind = request.headers.get("content-type", "").lower()
    if kind.startswith("text/csv"):
        return await bodies.parse("body.csv", content)
    if "json" in kind:
        return await bodies.parse("body.json", content)
    if not kind.startswith("text/"):
        with suppress(Invalid):
            return await bodies.parse("body.json", content)
    try:
        return content.decode("utf-8-sig")
    except UnicodeDecodeError:
        raise HTTPException(400, "the body is not UTF-8") from None


def _status(run: Status, workflow: NamedWorkflow, place: str) -> dict[str, Any]:
    error = why_unfinished(run)
    reply = {
        "instanceId": run["workflow_id"],
        "runtimeStatus": run["runtime_status"],
        "customStatus": run["custom_status"],
        "output": final_result(run),
        "partial": run["partial"],
        "missing": run["missing"],
        "error": error and error["message"],
        "errorCode": error and error["code"],
        "createdTime": run["created_time"],
        "lastUpdatedTime": run["last_updated_time"],
    }
    if pending := run["pending"]:
        answers = f"{place}/respond/{run['workflow_id']}"
        reply["pendingHumanInputRequests"] = [_asked(each, workflow, answers) for each in pending]
    return reply


def _asked(request: Pending, workflow: NamedWorkflow, answers: str) -> dict[str, Any]:
    data, schema = request["prompt"], request["response_schema"]
    if workflow.framework and data.startswith(("{", "[")):
        with suppress(ValueError):
            data = decode(data)
    return {
        "requestId": request["request_id"],
        "sourceExecutor": request["node_id"],
        "requestData": data,
        "requestType": "request_info" if workflow.framework else "approval",
        "responseType": schema.get("title", schema.get("type")),
        "responseSchema": schema,
        "respondUrl": f"{answers}/{request['request_id']}",
    } | ({"toRefuse": request["to_refuse"]} if "to_refuse" in request else {})

"""All of an app's routes, as one FastAPI application."""

from dataclasses import asdict
from functools import partial
from http import HTTPMethod
from importlib.metadata import version
from typing import Annotated, Any

from fastapi import APIRouter, Depends, FastAPI, HTTPException, Request
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException as StarletteError
from starlette.routing import Match

from fanfold import limits
from fanfold.service.app import BaseApp
from fanfold.service.background.readiness import Readiness
from fanfold.service.http import (
    bodies,
    description,
    idempotency,
    node_routes,
    payloads,
    run_routes,
    table_routes,
)
from fanfold.service.http.access import Access, Keys
from fanfold.service.http.callers import Admit, Caller, admitting, may_choose
from fanfold.service.http.chat_routes import chatting
from fanfold.service.http.export_routes import exporting
from fanfold.service.http.gate import Gate
from fanfold.service.http.job_routes import repeating
from fanfold.service.http.operating_routes import operating
from fanfold.service.http.page_routes import pages
from fanfold.service.http.score_routes import for_the_admin, scoring
from fanfold.service.http.sending import Json, error_response
from fanfold.service.http.set_aside_routes import set_aside_routes
from fanfold.service.http.trigger_routes import trigger_routes
from fanfold.service.http.workflow_routes import auth_of, named
from fanfold.specialists.catalog import Auth, Catalog
from fanfold.values import encode


def create_api(app: BaseApp, access: Access | None = None, *, streaming: bool = True) -> FastAPI:
    """Without `streaming`, for a host that sends only whole replies, no route follows a run."""
    access = access or Keys.load(app.home, app.env)
    base = app.catalog.base_path
    api = FastAPI(
        title="Fanfold",
        version=version("fanfold"),
        openapi_url=None,
        redirect_slashes=False,
        default_response_class=Json,
        responses=description.REFUSALS,
        exception_handlers=dict.fromkeys((StarletteError, RequestValidationError), _refuse),
        # Its spans would hold each query, and so a key that is sent as `?code=`.
        telemetry={"tracing": False, "logs": False, "auto_configure": False},
    )
    api.add_middleware(Gate, access)

    keyed = admitting(access, Auth())
    places: dict[str, Admit] = {base: keyed}
    for slug, agent in app.catalog.agents.items():
        if agent.endpoints.chat_api:
            place = f"{base}/agents/{slug}"
            places[place] = admitting(access, agent.endpoints.auth, slug)
            api.include_router(chatting(app, slug, place, places[place]))
    for place, admit in places.items():
        api.include_router(run_routes.reading(app, place, admit))
        api.include_router(table_routes.tables(app, place, admit))
        api.include_router(node_routes.tracing(app, place, admit, streaming))
        api.include_router(operating(app, place, admit))
        api.include_router(repeating(app, place, admit))
        api.include_router(_profile(app.catalog, place, admit))
    api.include_router(exporting(app, places))
    api.include_router(scoring(app, places))
    api.include_router(for_the_admin(app, base, admitting(access, Auth("admin"))))
    api.include_router(_app_wide(app, base, access, keyed))
    api.include_router(set_aside_routes(app, base, access))
    api.include_router(named(app, base, access, keyed))
    api.include_router(description.route(api, app.catalog, keyed))
    api.include_router(pages(app.catalog, base))
    # They come last, so that no trigger's route can take the place of a built-in one.
    api.router.routes.extend(trigger_routes(app, base, access))
    return api


async def _refuse(request: Request, error: Exception) -> Json:
    reply = error_response(error)
    if reply.status_code == 405:
        # The router names only the methods of the first route that has the path.
        others = {method for method in HTTPMethod if _routed(request, method)}
        if request.method not in others:
            reply.headers["allow"] = ", ".join(sorted(others))
    return reply


def _routed(request: Request, method: str) -> bool:
    scope = {**request.scope, "method": method}
    return any(route.matches(scope)[0] is Match.FULL for route in request.app.routes)


def _profile(catalog: Catalog, base: str, admit: Admit) -> APIRouter:
    router = APIRouter(prefix=base, tags=["app"])

    @router.get("/me")
    async def me(caller: Annotated[Caller, Depends(admit)]) -> Json:
        """Whether the caller is the admin, and the agents that have a chat page."""
        agents = [
            {"slug": slug, "name": agent.name, "description": agent.description}
            for slug, agent in catalog.agents.items()
            if agent.endpoints.chat_ui and caller.agent in (None, slug)
        ]
        return Json({"admin": caller.admin, "agents": agents})

    return router


def _app_wide(app: BaseApp, base: str, access: Access, keyed: Admit) -> APIRouter:
    router = APIRouter(prefix=base)

    @router.post(
        "/runs",
        tags=["runs"],
        status_code=202,
        response_model=payloads.RunLink,
        openapi_extra=bodies.described(payloads.StartBody),
    )
    async def start(
        request: Request, caller: Annotated[Caller, Depends(keyed)], key: idempotency.Key = None
    ) -> Json:
        """Answers once the run is stored. The same key gives the same run."""
        body = await bodies.read(request, payloads.StartBody, limits.BODY_BYTES)
        begin = partial(
            app.start,
            body.plan,
            body.input,
            agent=body.agent,
            key=key,
            title=body.title,
            fresh=body.fresh,
            economy=may_choose(body.economy, admin=caller.admin),
        )
        if caller.admin:
            run_id = await begin(session=caller.session if caller.named else None)
        else:
            access.admit(request, _auth_of_owner(app, body))
            work = encode([body.agent, body.plan, body.input]) if key else b""
            async with idempotency.in_first_session(app, request, Auth(), "runs", key, work):
                run_id = await begin(session=request.state.session)
        href = f"{base}/runs/{run_id}"
        return Json({"workflow_id": run_id, "href": href}, 202, {"location": href})

    @router.get("/health", tags=["app"])
    async def health(request: Request) -> Json:
        """Needs no key. With one, it also says what the app offers."""
        try:
            await keyed(request)
        except HTTPException:
            return Json({"status": "healthy"})
        return Json({"status": "healthy"} | _offers(app))

    readiness = Readiness(lambda: app.store, lambda: not app.turns.stopping.is_set())

    @router.get("/ready", tags=["app"])
    async def ready() -> Json:
        """Needs no key. It gives 503 unless the store answers and the server is not stopping."""
        return Json(*await readiness.reply())

    return router


def _auth_of_owner(app: BaseApp, start: payloads.StartBody) -> Auth:
    """An agent that asks for more than the key is not to be reached by handing it a plan."""
    if not isinstance(start.plan, str):
        return auth_of(app, app.policy(start.agent).owner)
    workflow = app.workflows.find(start.plan)
    served = workflow.metadata.http_endpoints_enabled
    return auth_of(app, workflow.owner) if served else Auth("admin")


def _offers(app: BaseApp) -> dict[str, Any]:
    agents = [
        {
            "name": slug,
            "type": "Agent",
            "http_endpoint_enabled": agent.endpoints.chat_api,
            "mcp_tool_enabled": agent.endpoints.mcp,
        }
        for slug, agent in app.catalog.agents.items()
    ]
    workflows = [{"name": name, **asdict(each.metadata)} for name, each in app.workflows.items()]
    return {
        "agents": agents,
        "agent_count": len(agents),
        "workflows": workflows,
        "workflow_count": len(workflows),
        "edit_problems": list(map(asdict, app.refused_edit.problems if app.refused_edit else ())),
    }

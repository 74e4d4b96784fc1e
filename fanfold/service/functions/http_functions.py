"""The HTTP API and the page: one function for each group of routes that shares a key."""

from collections.abc import Iterator, Sequence
from functools import cache

from azure.functions import AsgiMiddleware, HttpRequest, HttpResponse

from fanfold.service.app import BaseApp
from fanfold.service.functions.host import TRIGGER, Function, has_workflows
from fanfold.service.functions.host_keys import HostKeys, Level, checked, level_of
from fanfold.service.http import create_api
from fanfold.service.triggers.firing import starts_runs


def http_functions(app: BaseApp) -> Iterator[Function]:
    keys = HostKeys(app.env)

    @cache  # An instance that only runs activities never builds it.
    def api() -> AsgiMiddleware:
        return AsgiMiddleware(create_api(app, keys, streaming=False))  # type: ignore[no-untyped-call]

    def function(
        name: str, route: str, level: Level, methods: Sequence[str] = ("GET",), runs: object = False
    ) -> Function:
        async def handle(request: HttpRequest) -> HttpResponse:
            with checked(level):
                response: HttpResponse = await api().handle_async(request)
                return response

        args = {"route": route, "methods": list(methods), "auth_level": level}
        return Function(name, "route", args | {"trigger_arg_name": TRIGGER}, handle, bool(runs))

    # No two of these overlap: the host would choose by the functions' names, not by the best fit.
    both = ("GET", "POST")
    yield function("fanfold-health", "health", "anonymous")
    yield function("fanfold-ready", "ready", "anonymous")
    yield function("fanfold-console", "console/{*file}", "anonymous")
    yield function("fanfold-me", "me", "function")
    yield function("fanfold-openapi", "openapi.json", "function")
    yield function("fanfold-runs", "runs/{*rest}", "function", both, has_workflows(app))
    yield function("fanfold-jobs", "jobs/{*rest}", "function", ("POST",), has_workflows(app))
    # The API asks for the admin's key itself, as it does for a run's log.
    yield function("fanfold-marks", "marks", "function")
    yield function("fanfold-tune", "tune", "function", ("POST",), has_workflows(app))
    if app.workflows:
        yield function("fanfold-workflows", "workflow/{name}/{*rest}", "function", both, True)
    for slug, agent in app.catalog.agents.items():
        endpoints, trigger = agent.endpoints, agent.trigger
        if endpoints.chat_ui:
            yield function(f"fanfold-page-{slug}", f"agents/{slug}", "anonymous")
        if endpoints.chat_api:
            route, level = f"agents/{slug}/{{action}}/{{*rest}}", level_of(endpoints.auth)
            yield function(f"fanfold-chat-{slug}", route, level, both, agent.policy)
        if trigger and trigger.type == "http_trigger":
            # To the host, an empty route means the function's name.
            route, methods = trigger.args["route"] or "/", trigger.args["methods"]
            yield function(slug, route, level_of(trigger.auth), methods, starts_runs(app, slug))

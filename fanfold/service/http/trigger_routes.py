"""HTTP triggers, matched as the Functions host would match their routes."""

import re

from fastapi import Request, Response
from starlette.routing import Route

from fanfold import limits
from fanfold.service.app import App
from fanfold.service.http import bodies
from fanfold.service.http.access import Access
from fanfold.service.triggers.http_answers import answer_http
from fanfold.specialists.catalog import Trigger

_PARAMETER = re.compile(r"(/?\{(?:[^{}]|\{\{|\}\})+\})")
_CONSTRAINTS = {
    "int": r"-?\d+",
    "long": r"-?\d+",
    "alpha": "[a-z]+",
    "bool": "(?:true|false)",
    "guid": "[0-9a-f]{8}(?:-?[0-9a-f]{4}){3}-?[0-9a-f]{12}",
}


def trigger_routes(app: App, base: str, access: Access) -> list[Route]:
    triggers = {
        slug: agent.trigger
        for slug, agent in app.catalog.agents.items()
        if agent.trigger and agent.trigger.type == "http_trigger"
    }
    # `reports/latest` is tried before `reports/{id}`, and that before `reports/{*rest}`.
    slugs = sorted(triggers, key=lambda slug: _vagueness(triggers[slug].args["route"]))
    return [_route(app, slug, triggers[slug], base, access) for slug in slugs]


def _route(app: App, slug: str, trigger: Trigger, base: str, access: Access) -> Route:
    async def endpoint(request: Request) -> Response:
        access.admit(request, trigger.auth)
        body = await bodies.limited(request, limits.BODY_BYTES).body()
        turn = app.turns.begin(answer_http(app, slug, body, request.state.session))
        answer = await app.turns.collect(turn)
        return Response(answer.body, answer.status, media_type=answer.content_type)

    route = Route("/", endpoint, name=slug, include_in_schema=False)
    # These are set afterwards: Starlette has another template syntax, and adds HEAD to GET.
    route.methods = set(trigger.args["methods"])
    template = f"{base}/{trigger.args['route']}".rstrip("/")
    parts = (_pattern(part) for part in _PARAMETER.split(template))
    route.path_regex = re.compile(f"^{''.join(parts)}/?$", re.IGNORECASE)
    return route


def _vagueness(route: str) -> list[tuple[bool, bool, bool]]:
    return [("{*" in part, "{" in part, ":" not in part) for part in route.split("/")]


def _pattern(part: str) -> str:
    if not _PARAMETER.fullmatch(part):
        return re.escape(part)
    slash, _, inside = part.removesuffix("}").partition("{")
    if inside.startswith("*"):
        return f"(?:{slash}.*)?"
    constraints = re.findall(r":(\w+)", inside)
    value = next((_CONSTRAINTS[each] for each in constraints if each in _CONSTRAINTS), "[^/]+")
    optional = inside.endswith("?") or "=" in inside
    return f"(?:{slash}{value}){'?' if optional else ''}"

"""HTTP triggers, matched as the Functions host would match their routes."""

import re
from collections.abc import Iterator
from typing import Any

from fastapi import Request, Response
from starlette.routing import Route

from fanfold import limits
from fanfold.service.app import BaseApp
from fanfold.service.http import bodies, idempotency
from fanfold.service.http.access import Access
from fanfold.service.triggers.http_answers import answer_http
from fanfold.specialists.catalog import Catalog, Trigger

_PARAMETER = re.compile(r"(/?\{(?:[^{}]|\{\{|\}\})+\})")
_CONSTRAINTS = {
    "int": r"-?\d+",
    "long": r"-?\d+",
    "alpha": "[a-z]+",
    "bool": "(?:true|false)",
    "guid": "[0-9a-f]{8}(?:-?[0-9a-f]{4}){3}-?[0-9a-f]{12}",
}


def trigger_routes(app: BaseApp, base: str, access: Access) -> list[Route]:
    triggers = _triggers(app.catalog)
    # `reports/latest` is tried before `reports/{id}`, and that before `reports/{*rest}`.
    slugs = sorted(triggers, key=lambda slug: _vagueness(triggers[slug].args["route"]))
    return [_route(app, slug, triggers[slug], base, access) for slug in slugs]


def described(catalog: Catalog) -> Iterator[tuple[str, str, dict[str, Any]]]:
    """For OpenAPI: the path, the method and the operation of each way to fire a trigger."""
    for slug, trigger in _triggers(catalog).items():
        agent, names, path = catalog.agents[slug], [], ""
        for part in _parts(catalog.base_path, trigger):
            if found := _PARAMETER.fullmatch(part) and re.search(r"\w+", part):
                names.append(found[0])
                part = f"{part.partition('{')[0]}{{{found[0]}}}"
            path += part
        in_path = [{"name": name, "in": "path", "required": True, "schema": {}} for name in names]
        for method in map(str.lower, trigger.args["methods"]):
            operation = {
                "tags": ["triggers"],
                "operationId": f"trigger_{slug}_{method}",
                "summary": agent.description,
                "parameters": [*in_path, idempotency.PARAMETER],
                "requestBody": {"content": {"application/json": {"schema": {}}, "text/plain": {}}},
                "responses": {
                    "200": {"description": "The agent's reply."},
                    "202": {"description": "The `workflow_id` of the run that was stored."},
                },
            }
            keyless = trigger.auth.mode in ("anonymous", "entra")
            yield path or "/", method, operation | ({"security": []} if keyless else {})


def _triggers(catalog: Catalog) -> dict[str, Trigger]:
    return {
        slug: agent.trigger
        for slug, agent in catalog.agents.items()
        if agent.trigger and agent.trigger.type == "http_trigger"
    }


def _parts(base: str, trigger: Trigger) -> list[str]:
    """The route's fixed texts, and its parameters between them."""
    return _PARAMETER.split(f"{base}/{trigger.args['route']}".rstrip("/"))


def _route(app: BaseApp, slug: str, trigger: Trigger, base: str, access: Access) -> Route:
    async def endpoint(request: Request) -> Response:
        access.admit(request, trigger.auth)
        key = idempotency.key_of(request)
        body = await bodies.limited(request, limits.BODY_BYTES).body()
        first = idempotency.in_first_session(
            app, request, trigger.auth, f"trigger/{slug}", key, body
        )
        async with first as release_key:
            turn = app.turns.begin(answer_http(app, slug, body, request.state.session, key))
            answer = await app.turns.collect(turn)
            if answer.status == 400:
                await release_key()
        return Response(answer.body, answer.status, media_type=answer.content_type)

    route = Route("/", endpoint, name=slug, include_in_schema=False)
    # These are set afterwards: Starlette has another template syntax, and adds HEAD to GET.
    route.methods = set(trigger.args["methods"])
    parts = map(_pattern, _parts(base, trigger))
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

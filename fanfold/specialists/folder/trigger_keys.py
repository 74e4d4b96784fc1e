"""An agent's `trigger`: its type, and the arguments that each type takes."""

import re
import time
from collections.abc import Iterable
from datetime import UTC, datetime
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, ConfigDict, Field

from fanfold.errors import suggest
from fanfold.specialists.catalog import Agent, Auth, Trigger
from fanfold.specialists.folder.drafts import Draft
from fanfold.specialists.folder.environment import absent
from fanfold.specialists.folder.keys import AgentFileKeys, AuthKeys, Keys, Text
from fanfold.specialists.folder.plans import plan_files
from fanfold.specialists.folder.report import Report
from fanfold.specialists.folder.source import Source

_ARGS = ("trigger", "args")
_BUILT_IN = ("agents", "runs", "workflow", "console", "health", "ready", "me", "set-aside")
_PARAMETER = r"\{\*{0,2}([A-Za-z_]\w*)(?:[:=?](?:[^{}]|\{\{|\}\})*)?\}"


def _route(route: str) -> str:
    names = [name.lower() for name in re.findall(_PARAMETER, route)]
    if re.search(r"[\s{}?#\\]|//|(^|/)\.\.?(/|$)", re.sub(_PARAMETER, "x", route)):
        raise ValueError("expected a path such as reports/{id}, with no host, query or spaces")
    if len(set(names)) < len(names):
        raise ValueError("two parameters have the same name")
    return route.strip("/")


def next_tick(schedule: str, after: float) -> float:
    from croniter import croniter  # Only apps with a timer pay for the import.

    start = datetime.fromtimestamp(after, UTC)
    # NCRONTAB wants both the day and the weekday to match; classic cron, either.
    return float(croniter(schedule, start, day_or=False, second_at_beginning=True).get_next())


def _schedule(schedule: str) -> str:
    from croniter import CroniterError

    fields = schedule.split()
    if len(fields) not in (5, 6):
        raise ValueError("expected `[second] minute hour day month weekday`, such as 0 9 * * 1-5")
    schedule = " ".join(["0", *fields][-6:])
    try:
        next_tick(schedule, time.time())
    except CroniterError:
        raise ValueError(f"{schedule!r} is out of range or never comes due") from None
    return schedule


def _upper(value: Any) -> Any:
    return value.upper() if isinstance(value, str) else value


Method = Annotated[
    Literal["GET", "POST", "PUT", "PATCH", "DELETE", "HEAD", "OPTIONS"], BeforeValidator(_upper)
]


class _Binding(Keys):
    arg_name: str | None = None
    data_type: str | None = None


class _Http(Keys):
    route: Annotated[Text, AfterValidator(_route)]
    methods: tuple[Method, ...] = Field(("POST",), min_length=1)
    http_auth: AuthKeys | None = None
    auth_level: AuthKeys | None = None


class _Timer(_Binding):
    schedule: Annotated[Text, AfterValidator(_schedule)]
    run_on_startup: bool | None = None
    use_monitor: bool | None = None


class _Queue(_Binding):
    queue_name: Text
    connection: Text = "AzureWebJobsStorage"


class _Hosted(Keys):
    """The Functions host alone fires these, and it checks the rest of their arguments."""

    model_config = ConfigDict(extra="allow")


class _Blob(_Hosted):
    path: Text
    connection: Text = "AzureWebJobsStorage"


class _BusQueue(_Hosted):
    queue_name: Text
    connection: Text


class _BusTopic(_Hosted):
    topic_name: Text
    subscription_name: Text
    connection: Text


_TYPES: dict[str, type[Keys]] = {
    "http_trigger": _Http,
    "timer_trigger": _Timer,
    "queue_trigger": _Queue,
    "blob_trigger": _Blob,
    "event_grid_trigger": _Hosted,
    "service_bus_queue_trigger": _BusQueue,
    "service_bus_topic_trigger": _BusTopic,
    "connector_trigger": _Hosted,
}
_WITHOUT_WORKFLOWS = (
    "event_hub_message_trigger",
    "kafka_trigger",
    "cosmos_db_trigger",
    "cosmos_db_trigger_v3",
    "sql_trigger",
    "mysql_trigger",
    "dapr_binding_trigger",
    "dapr_service_invocation_trigger",
    "dapr_topic_trigger",
    "generic_trigger",
)
_MEANT = {"route": "http", "schedule": "timer", "cron": "timer"}


def load_trigger(draft: Draft[AgentFileKeys]) -> Trigger | None:
    source, keys, unset = draft.source, draft.keys.trigger, draft.unset
    if not keys:
        return None
    kind, at = keys.type, ("trigger", "type")
    known = [*_TYPES, *_WITHOUT_WORKFLOWS]
    if kind not in known:
        meant = "connector" if "." in kind else _MEANT.get(kind, kind.lower())
        way_out = suggest(meant.removesuffix("_trigger") + "_trigger", known)
        source.error("trigger_unknown", at, f"{kind!r} cannot start an agent; {way_out}")
        return None
    if draft.keys.workflows.enabled and kind in _WITHOUT_WORKFLOWS and not keys.workflow:
        message = (
            f"{kind} cannot start workflows through a coordinator; name a saved plan as "
            f"`workflow`, or use one of {', '.join(_TYPES)}"
        )
        source.error("trigger_unsupported", at, message)
    model = _TYPES.get(kind, _Hosted)
    if issubclass(model, _Hosted):
        source.notice("needs_azure", at, f"{kind} fires only on Azure Functions")
    lacks = tuple(absent(source, unset, "trigger"))
    if (*_ARGS, "schedule") in unset:  # The agent lacks a setting; there is nothing to check yet.
        return Trigger(kind, keys.args, workflow=keys.workflow, lacks=lacks)
    if not (args := source.check(model, _ARGS)):
        return None
    auth = Auth()
    if isinstance(args, _Http) and (chosen := args.http_auth or args.auth_level):
        auth = chosen.auth()
    if isinstance(args, _Queue) and (*_ARGS, "queue_name") not in unset:
        _check_queue_name(source, args.queue_name)
    arguments = args.model_dump(mode="json", exclude_none=True, exclude={"http_auth", "auth_level"})
    return Trigger(kind, arguments, auth, keys.workflow, lacks)


def _check_queue_name(source: Source, name: str) -> None:
    if not re.fullmatch(r"(?=.{3,63}$)[a-z0-9]+(-[a-z0-9]+)*", name):
        message = "Azure Storage takes only 3 to 63 lowercase letters, digits and single hyphens"
        source.notice("queue_name_local", (*_ARGS, "queue_name"), message)


def check_workflows(drafts: Iterable[Draft[AgentFileKeys]], report: Report) -> None:
    """Go by the files' names, because a plan that did not load has been reported already."""
    saved = {path.stem for path in plan_files(report)}
    for draft in drafts:
        if (name := draft.keys.trigger and draft.keys.trigger.workflow) and name not in saved:
            way_out = suggest(name, saved) if saved else f"write it as workflows/{name}.yaml"
            message = f"there is no saved plan {name!r}; {way_out}"
            draft.source.error("workflow_unknown", ("trigger", "workflow"), message)


def check_clashes(agents: Iterable[tuple[Source, Agent]], route_prefix: str) -> None:
    """Refuse two agents on one route or queue, since only one would get each request."""
    taken: dict[tuple[str, str], str] = {}
    reserved = [f"{name}/" for name in _BUILT_IN + (() if route_prefix else ("admin", "runtime"))]
    for source, agent in agents:
        if not agent.trigger:
            continue
        args = agent.trigger.args
        if agent.trigger.type == "http_trigger":
            key, route = "route", args.get("route", "").lower()
            shape = re.sub(r"(?<=\{)(\**)\w+", r"\1", route)
            claims = [(method, shape) for method in args.get("methods", ())]
            if prefix := next(filter(f"{route}/".startswith, reserved), None):
                message = f"built-in routes live under {prefix}, and take precedence"
                source.notice("route_reserved", (*_ARGS, key), message)
        elif agent.trigger.type == "queue_trigger":
            key, claims = "queue_name", [(args.get("connection", ""), args.get("queue_name", ""))]
        else:
            continue
        if other := next((taken[claim] for claim in claims if claim in taken), None):
            source.error(
                "trigger_duplicate", (*_ARGS, key), f"{other} listens here too; change one"
            )
        taken |= dict.fromkeys(claims, source.name)

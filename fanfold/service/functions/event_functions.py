"""Triggers other than HTTP: from what the host delivers to a payload, and a key for the event."""

from collections import UserList
from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

from azure import functions as sdk

from fanfold.codes import Code
from fanfold.errors import Failure, Invalid, Problem
from fanfold.logs import log
from fanfold.service.app import BaseApp
from fanfold.service.functions.host import TRIGGER, Function
from fanfold.service.triggers.firing import fire, message_payload, starts_runs
from fanfold.service.triggers.queues import key_of
from fanfold.specialists.catalog import Agent
from fanfold.values import canonical, digest

# These move on after an error, unless the function has a retry policy. No others may have one.
_DELIVERED_ONCE = (
    "timer_trigger",
    "event_hub_message_trigger",
    "kafka_trigger",
    "cosmos_db_trigger",
)


class Event(NamedTuple):
    payload: dict[str, Any]
    key: str | None = None
    """The same in each delivery of one event. None where the source gives nothing of the kind."""


def event_functions(app: BaseApp) -> Iterator[Function]:
    for slug, agent in app.catalog.agents.items():
        if agent.trigger and agent.trigger.type != "http_trigger":
            args = {**agent.trigger.args, "arg_name": TRIGGER}
            kind = agent.trigger.type
            if kind == "blob_trigger" and _is_flex(app):
                args["source"] = _flex_blob_source(agent, args.get("source"))
            handle = partial(_handle, app, agent, args)
            yield Function(
                slug, kind, args, handle, starts_runs(app, slug), kind in _DELIVERED_ONCE
            )


def _is_flex(app: BaseApp) -> bool:
    return app.env.get("WEBSITE_SKU", "").lower() == "flexconsumption"


def _flex_blob_source(agent: Agent, delivered: object) -> str:
    """Flex Consumption does not poll containers, and disables a function that asks it to."""
    if delivered is None:
        # The author may not know that it stays silent until a subscription sends it events.
        webhook = f"/runtime/webhooks/blobs?functionName=Host.Functions.{agent.slug}"
        log.warning("blob_trigger_needs_event_subscription", agent=agent.slug, webhook=webhook)
    elif str(delivered).lower() != "eventgrid":
        message = (
            f"{delivered} never fires on Flex Consumption; "
            "write EventGrid, and subscribe the function to the container's events"
        )
        raise Invalid(
            Problem("trigger_invalid", f"{agent.file.name}: trigger.args.source", message)
        )
    return "EventGrid"


async def _handle(app: BaseApp, agent: Agent, args: dict[str, Any], delivered: Any) -> None:
    """An error leaves the event to the host, to deliver again or set aside."""
    refused = None
    for each in delivered if isinstance(delivered, list) else [delivered]:
        payload, key = _event(each, args)
        try:
            await fire(app, agent.slug, payload, key=key if starts_runs(app, agent.slug) else None)
        except Failure as failure:
            if failure.code != Code.INPUT_REFUSED:
                raise
            # Each delivery would stop here, and the rest of the batch would never start.
            log.error("trigger_failed", agent=agent.slug, code=failure.code, error=str(failure))
            refused = failure
    if refused:
        raise refused


def _event(delivered: Any, args: dict[str, Any]) -> Event:
    match delivered:
        case sdk.QueueMessage():
            # `fanfold serve` uses the same key, so either may take over the other's message.
            return Event(
                _message(delivered), key_of(str(args.get("queue_name")), str(delivered.id))
            )
        case sdk.ServiceBusMessage():
            # A sender may use a message id again. The broker's number is unique.
            return Event(
                _message(delivered), _key("bus", delivered.message_id, delivered.sequence_number)
            )
        case sdk.EventHubEvent():
            # Each partition counts for itself, and an event does not say which one it is in.
            place = delivered.sequence_number, delivered.offset, delivered.enqueued_time
            return Event(_message(delivered), _key("hub", *place, digest(delivered.get_body())))
        case sdk.KafkaEvent():
            # The time is in the key because a topic that is made again counts from zero.
            record = delivered.topic, delivered.partition, delivered.offset, delivered.timestamp
            return Event(_message(delivered), _key("kafka", *record))
        case sdk.TimerRequest():
            tick = _fields(delivered)
            # `Last` tells a run at startup from the tick that follows it.
            status = tick.get("schedule_status") or {}
            return Event(tick, _key("tick", status["Last"], status["Next"]) if status else None)
        case sdk.InputStream():
            blob = _fields(delivered)
            version = [(blob.get("blob_properties") or {}).get(n) for n in ("ETag", "LastModified")]
            # Some hosts send an empty ETag, and the time is only to the second.
            return Event(blob, _key("blob", blob["uri"], version, digest(delivered.read())))
        case sdk.EventGridEvent():
            return Event(_fields(delivered), _key("grid", delivered.topic, delivered.id))
        case sdk.CloudEvent():
            cloud = _fields(delivered)
            names = {"source": "topic", "type": "event_type", "time": "event_time"}
            renamed = {names.get(name, name): value for name, value in cloud.items()}
            return Event(
                renamed | {"data_version": None}, _key("grid", delivered.source, delivered.id)
            )
        case UserList():  # Changed documents or rows.
            rows = [row and dict(row) for row in delivered]
            # A document holds its version, but a row may change in the same way twice.
            key = _key("documents", rows) if isinstance(delivered, sdk.DocumentList) else None
            return Event({"body_json": rows}, key)
        case str() | bytes():
            payload = message_payload(
                delivered.encode() if isinstance(delivered, str) else delivered
            )
            parsed = payload.get("body_json")
            return Event(parsed if isinstance(parsed, dict) else payload)
    return Event({"body_json": delivered})


def _fields(delivered: Any) -> dict[str, Any]:
    return dict(delivered.to_dict())


def _message(delivered: Any) -> dict[str, Any]:
    fields = {name: value for name, value in _fields(delivered).items() if name != "body"}
    return message_payload(delivered.get_body(), **fields)


def _key(kind: str, *parts: object) -> str:
    return f"{kind}/{digest(canonical(parts))}"

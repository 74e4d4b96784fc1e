"""Which queue stands behind a trigger."""

from collections.abc import Mapping

from fanfold.errors import Invalid, Problem
from fanfold.orchestration.stores.sql.database import Database
from fanfold.service.queues.embedded import EmbeddedQueue
from fanfold.service.queues.queue import Queue
from fanfold.specialists.catalog import Agent, Catalog, Trigger


def queue_name(agent: Agent) -> str | None:
    """A timer's ticks go through a queue too, to be retried and set aside in the same way."""
    match agent.trigger:
        case Trigger("queue_trigger", args):
            return str(args["queue_name"])
        case Trigger("timer_trigger"):
            return f"timer:{agent.slug}"
    return None


def open_queue(catalog: Catalog, agent: Agent, database: Database) -> Queue:
    embedded = EmbeddedQueue(database, queue_name(agent) or "")
    connection = agent.trigger and agent.trigger.args.get("connection")
    if not (connection and _is_set(catalog.env, connection)):
        return embedded
    try:
        from fanfold.service.queues.azure import AzureQueue
    except ImportError:
        message = "names an Azure Storage account; install Fanfold's azure extra, or unset it"
        raise Invalid(Problem("azure_not_installed", connection, message)) from None
    return AzureQueue(catalog, connection, embedded)


def _is_set(env: Mapping[str, str], connection: str) -> bool:
    # Templates write this value whether or not an emulator is there, so it stands for "local".
    local = ("", "usedevelopmentstorage=true")
    settings, name = {key.lower(): value for key, value in env.items()}, connection.lower()
    if settings.get(f"{name}__queueserviceuri") or settings.get(f"{name}__accountname"):
        return True
    return settings.get(name, "").strip().rstrip(";").lower() not in local

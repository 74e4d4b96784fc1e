"""The queue behind a trigger: in the app's store, or in Azure Storage."""

from collections.abc import Mapping
from contextlib import aclosing
from typing import TYPE_CHECKING

from fanfold.errors import Invalid, NotFound, Problem, suggest
from fanfold.orchestration.stores.protocols import Queue

if TYPE_CHECKING:
    from fanfold.service.app import BaseApp
    from fanfold.specialists.catalog import Agent


def queue_name(agent: "Agent") -> str | None:
    """A timer's ticks go through a queue too, to be retried and set aside in the same way."""
    trigger = agent.trigger
    if trigger and trigger.type == "queue_trigger":
        return str(trigger.args["queue_name"])
    return f"timer:{agent.slug}" if trigger and trigger.type == "timer_trigger" else None


def key_of(queue: str, id: str) -> str:
    """A message that is delivered again finds its run by this."""
    return f"{queue}/{id}"


def azure_connection(app: "BaseApp", agent: "Agent") -> str | None:
    """The setting that names the account, if the agent's queue is in Azure Storage."""
    connection = agent.trigger and agent.trigger.args.get("connection")
    return str(connection) if connection and _is_set(app.env, connection) else None


def open_queue(app: "BaseApp", agent: "Agent") -> Queue:
    stored = app.store.queues.open(queue_name(agent) or "")
    if not (connection := azure_connection(app, agent)):
        return stored
    try:
        from fanfold.orchestration.stores.azure.account import Account
        from fanfold.orchestration.stores.azure.storage_queue import AzureQueue
    except ImportError:
        message = "names an Azure Storage account; install Fanfold's azure extra, or unset it"
        raise Invalid(Problem("azure_not_installed", connection, message)) from None
    in_base64 = app.catalog.queue_encoding == "base64"
    return AzureQueue(Account(app.env, connection), stored, in_base64=in_base64)


def _is_set(env: Mapping[str, str], connection: str) -> bool:
    # Templates write this value whether or not an emulator is there, so it stands for "local".
    local = ("", "usedevelopmentstorage=true")
    settings, name = {key.lower(): value for key, value in env.items()}, connection.lower()
    if settings.get(f"{name}__queueserviceuri") or settings.get(f"{name}__accountname"):
        return True
    return settings.get(name, "").strip().rstrip(";").lower() not in local


def listeners(app: "BaseApp") -> dict[str, "Agent"]:
    """The agent that listens to each queue."""
    return {name: agent for agent in app.catalog.agents.values() if (name := queue_name(agent))}


def listener(app: "BaseApp", queue: str, *, to_timers: bool) -> "Agent":
    agents = listeners(app)
    names = [name for name in agents if to_timers or not name.startswith("timer:")]
    if queue not in names:
        raise NotFound(f"no agent listens to the queue {queue[:100]!r}; {suggest(queue, names)}")
    return agents[queue]


def takes_files(app: "BaseApp", queue: str) -> bool:
    """Whether the queue's messages start a saved plan that shows files to a model."""
    # Both need Pydantic, which `fanfold runs` should not wait for.
    from fanfold.policy.parsing import sends_files
    from fanfold.service.triggers.firing import saved_plan

    saved = (agent := listeners(app).get(queue)) and saved_plan(app, agent.slug)
    return bool(saved and sends_files(saved.plan.written()))


async def send(app: "BaseApp", queue: str, body: bytes, *, to_timers: bool = False) -> str:
    """Put a message on a queue trigger's queue, and return its id. No server need be running."""
    async with aclosing(open_queue(app, listener(app, queue, to_timers=to_timers))) as opened:
        return await opened.send(body)


async def withdraw(app: "BaseApp", id: str) -> None:
    """Take back a message that was sent to a queue in the store."""
    await app.store.queues.delete(id)

"""Messages and timer ticks that failed too often, as the operator handles them."""

import asyncio
from typing import TYPE_CHECKING, Literal
from weakref import WeakValueDictionary

from typing_extensions import TypedDict

from fanfold.codes import remedy_for
from fanfold.errors import NotFound
from fanfold.orchestration.stores.protocols import SetAside
from fanfold.service.runs import Runs
from fanfold.service.status.run_status import timestamp
from fanfold.service.triggers import queues

if TYPE_CHECKING:
    from fanfold.service.app import BaseApp

LISTED = 1_000
BODY_SHOWN = 1_000

State = Literal["queued", "taken", "started", "set_aside", "gone", "sent"]

_resending: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()


class Listed(TypedDict):
    id: str
    queue: str
    insertion_time: str
    dequeue_count: int
    error_code: str
    error: str
    remedy: str
    body: str
    """Only its start."""


class Fate(TypedDict):
    """What has become of a message."""

    id: str
    queue: str
    state: State
    """It is `sent` while it is with Azure Storage, where no message can be looked up."""
    text: str
    """The same, for a person."""
    workflow_id: str | None
    error_code: str | None


async def listed(runs: Runs) -> list[Listed]:
    """Newest first."""
    found = await runs.store.queues.list_set_aside(LISTED, BODY_SHOWN)
    return [
        {
            "id": message.id,
            "queue": queue,
            "insertion_time": timestamp(message.sent),
            "dequeue_count": message.count,
            "error_code": code,
            "error": reason,
            "remedy": remedy_for(code),
            "body": message.body.decode(errors="replace"),
        }
        for queue, message, code, reason in found
    ]


async def resend(app: "BaseApp", id: str) -> Fate:
    """Send a message again, under a new id."""
    # It brings the logging library, which `fanfold runs` should not wait for.
    from fanfold.service.background.leases import alone_among_servers

    # Two requests at once would each find the message, and its work would be bought twice.
    here, everywhere = _resending.setdefault(id, asyncio.Lock()), f"resend/{id}"
    async with here, alone_among_servers(app.store, everywhere):
        found = await _find(app, id)
        sent = await queues.send(app, found.queue, found.message.body, to_timers=True)
        await app.store.queues.delete(id)
    return await fate(app, found.queue, sent)


async def fate(app: "BaseApp", queue: str, id: str) -> Fate:
    # It needs Pydantic, which `fanfold runs` should not wait for.
    from fanfold.service.triggers import firing

    agent = queues.listener(app, queue, to_timers=True)
    # A message leaves its queue last, so in this order none is missed between two reads.
    tries = await app.store.queues.deliveries(id)
    aside = await app.store.queues.get_set_aside(id)
    run = await firing.earlier_run(app, agent.slug, queues.key_of(queue, id))

    def told(state: State, text: str) -> Fate:
        run_id, code = run.id if run else None, aside.code if aside else None
        return Fate(id=id, queue=queue, state=state, text=text, workflow_id=run_id, error_code=code)

    if run:
        return told("started", f"It started the run {run.id}.")
    if aside:
        return told("set_aside", f"It failed again, and is set aside: {aside.reason}")
    if tries:
        return told("taken", f"A server has taken it, and has begun try {tries}.")
    if tries == 0:
        return told("queued", f"It waits on {queue} for a server to take it.")
    if queues.azure_connection(app, agent):
        return told("sent", f"It went to {queue} in Azure Storage, and has started no run so far.")
    if firing.starts_runs(app, agent.slug):
        return told("gone", "It is no longer on its queue, and has no run.")
    return told("gone", f"It has left its queue: {agent.slug} answers without a run.")


async def discard(runs: Runs, id: str) -> None:
    await _find(runs, id)
    await runs.store.queues.delete(id)


async def _find(runs: Runs, id: str) -> SetAside:
    if not (found := await runs.store.queues.get_set_aside(id)):
        raise NotFound(f"no message that was set aside has the id {id[:100]!r}")
    return found

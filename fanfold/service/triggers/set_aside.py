"""Messages and timer ticks that failed too often, as the operator handles them."""

import asyncio
from typing import TYPE_CHECKING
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


async def resend(app: "BaseApp", id: str) -> str:
    """Send a message again, and return its new id."""
    # It brings the logging library, which `fanfold runs` should not wait for.
    from fanfold.service.background.leases import alone_among_servers

    # Two requests at once would each find the message, and its work would be bought twice.
    here, everywhere = _resending.setdefault(id, asyncio.Lock()), f"resend/{id}"
    async with here, alone_among_servers(app.store, everywhere):
        found = await _find(app, id)
        sent = await queues.send(app, found.queue, found.message.body, to_timers=True)
        await app.store.queues.delete(id)
    return sent


async def discard(runs: Runs, id: str) -> None:
    await _find(runs, id)
    await runs.store.queues.delete(id)


async def _find(runs: Runs, id: str) -> SetAside:
    if not (found := await runs.store.queues.get_set_aside(id)):
        raise NotFound(f"no message that was set aside has the id {id[:100]!r}")
    return found

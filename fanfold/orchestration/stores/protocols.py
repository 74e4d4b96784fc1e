"""What a store must do, by what it stores.

Every method raises StoreError when it cannot. An awaited write is durable when it returns; the
others follow soon, in order.
"""

import math
from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

from fanfold.errors import StoreError
from fanfold.orchestration.records import Message, Node, Reply, Run, State, Tally
from fanfold.values import decode

if TYPE_CHECKING:
    from fanfold.logs import Entry

PAGE = 500
EVERY = range(2**31 - 1)
"""The indexes that a node can have."""


class RunStore(Protocol):
    async def create(self, run: Run, documents: Mapping[str, bytes]) -> bool:
        """All or nothing. False, and no change, if the id is taken."""

    async def get(self, run_id: str) -> Run | None: ...

    async def update(self, run_id: str, change: Callable[[Run], Run | None]) -> Run:
        """Atomically apply `change`, which may be called again, raise, or decline with None.

        Sets `version` and `updated`, and returns what is then stored. Raises NotFound.
        """

    async def changed(self, run: Run, timeout: float) -> Run:
        """The run as soon as any process changes it, or as it is after `timeout` seconds."""

    async def find(
        self,
        *,
        agent: str | None = None,
        session: str | None = None,
        active: bool = False,
        owed: bool = False,
        before: float | None = None,
        limit: int = 25,
    ) -> list[Run]:
        """Newest first. `owed`: stopped, and owes a notification. `before`: created before then."""

    async def delete(self, run_id: str) -> None:
        """Delete the run with its documents, nodes, claims and log."""


class DocumentStore(Protocol):
    """A run's large values, by name: its plan, input, pages of items, answers and checkpoint."""

    async def put(self, run_id: str, name: str, body: bytes) -> None: ...

    async def get(self, run_id: str, name: str) -> bytes | None: ...

    async def all(self, run_id: str) -> list[bytes]:
        """In no particular order."""


async def read_document(
    documents: DocumentStore, run_id: str, name: str, default: Any = None
) -> Any:
    """A JSON document's value. Unless a `default` is given, the document must be there."""
    if (body := await documents.get(run_id, name)) is not None:
        return decode(body)
    if default is None:
        raise lost(run_id, f"its document {name!r}")
    return default


def lost(run_id: str, what: str) -> StoreError:
    return StoreError(f"the run {run_id} has lost {what}; was it pruned?")


class NodeStore(Protocol):
    async def put(self, run_id: str, node: Node) -> None:
        """Ignored if the run has a later epoch, or unless `validity.replaces` allows it."""

    def note(self, run_id: str, node: Node) -> None:
        """`put` without waiting, for progress that a crash may lose."""

    async def get(self, run_id: str, task: str, index: int | None = None) -> Node | None:
        """The node, with its result."""

    async def tasks(self, run_id: str) -> list[Node]:
        """Every node that has no index, without results."""

    async def items(
        self,
        run_id: str,
        task: str,
        span: range,
        *,
        state: State | None = None,
        results: bool = False,
        limit: int = PAGE,
    ) -> list[Node]:
        """A task's first `limit` nodes whose index is in `span`, in order."""

    async def tallies(self, run_id: str) -> list[Tally]:
        """Totals over the nodes that have an index."""


async def scan(
    nodes: NodeStore,
    run_id: str,
    task: str,
    span: range,
    *,
    state: State | None = None,
    results: bool = False,
) -> AsyncIterator[Node]:
    """All of `NodeStore.items`, a page at a time."""
    while span:
        page = await nodes.items(run_id, task, span, state=state, results=results)
        for node in page:
            yield node
        if len(page) < PAGE:
            return
        span = range((page[-1].index or 0) + 1, span.stop)


class LogStore(Protocol):
    def append(self, run_id: str, entry: "Entry") -> None:
        """It does not wait, and may be called from any thread."""

    async def read(
        self,
        run_id: str,
        *,
        node: str | None = None,
        events: Collection[str] | None = None,
        after: int = 0,
        limit: int = PAGE,
    ) -> list["Entry"]:
        """Oldest first, each with a rising `seq`. A task's id selects its items and chunks too."""


async def scan_logs(
    logs: LogStore, run_id: str, events: Collection[str], node: str | None = None
) -> AsyncIterator["Entry"]:
    """All of `LogStore.read`, a page at a time."""
    after = 0
    while page := await logs.read(run_id, node=node, events=events, after=after):
        for entry in page:
            yield entry
        after = page[-1]["seq"]


class Claimable(Protocol):
    """A reply, or anything else of which a run has one under a key and an id."""

    @property
    def key(self) -> str: ...
    @property
    def id(self) -> str: ...


class ReplyStore(Protocol):
    """Models' replies, which outlive the run that bought them.

    A write that nobody awaits lands before the next node that its run stores.
    """

    async def find(self, key: str, since: float) -> list[Reply]:
        """The replies to one request that were bought since then."""

    def add(self, reply: Reply) -> None:
        """Adding one again changes nothing."""

    def forget(self, run_id: str, replies: Sequence[Reply]) -> None: ...

    async def claims(self, run_id: str, key: str) -> dict[str, str]:
        """The node of the run that has claimed each reply, by the reply's id."""

    async def claim(self, run_id: str, node: str, reply: Claimable) -> bool:
        """False if the run has claimed the reply before."""

    def note_claim(self, run_id: str, node: str, reply: Reply) -> None:
        """`claim` without waiting, for a process that knows all of the run's claims."""

    async def delete(self, before: float) -> None:
        """Delete the replies that were bought before then."""


class ChatStore(Protocol):
    async def add(self, agent: str, session: str, messages: Sequence[Message]) -> None:
        """Add them in one write, so that no other process's turn comes between them."""

    async def last(self, agent: str, session: str, limit: int) -> list[Message]:
        """The last `limit` messages, oldest first."""

    async def attach(self, agent: str, session: str, name: str, body: bytes) -> None:
        """It replaces what had this name. A session that attaches something is not silent."""

    async def attachment(self, agent: str, session: str, name: str) -> bytes | None: ...

    async def delete(self, before: float) -> None:
        """Delete the sessions that have been silent since then, with their attachments."""


@dataclass(slots=True)
class Held:
    """A queue's message, while this process holds it."""

    id: str
    body: bytes
    count: int
    """How many times it has been delivered, this time included."""
    sent: float
    text: str = ""
    """In Azure: the body as it was encoded."""
    receipt: str | None = None
    """In Azure: the proof of holding it, which each renewal replaces."""


class SetAside(NamedTuple):
    """A message that failed too often."""

    queue: str
    message: Held
    code: str
    reason: str


class Queue(Protocol):
    name: str
    where: str
    """Where it is kept, for the operator to read."""
    lease: float
    """Seconds for which a message stays hidden once it is received."""
    poll: float
    """Seconds between looks at an empty queue."""

    async def send(self, body: bytes) -> str:
        """The message's id, once it is stored."""

    async def receive(self, most: int) -> list[Held]: ...

    async def postpone(self, message: Held, delay: float) -> None:
        """Have it delivered again `delay` seconds from now, and no sooner."""

    async def acknowledge(self, message: Held) -> None: ...

    async def set_aside(self, message: Held, code: str, reason: str) -> None:
        """Deliver it no more, and keep it for `QueueStore.list_set_aside`."""

    async def aclose(self) -> None: ...


class QueueStore(Protocol):
    def open(self, name: str) -> Queue: ...

    async def release_all(self) -> None:
        """Make every held message due at once. Call it only when no other receiver is alive."""

    async def list_set_aside(self, limit: int, body_bytes: int) -> list[SetAside]:
        """Newest first, each with only the start of its body."""

    async def get_set_aside(self, id: str) -> SetAside | None: ...

    async def deliveries(self, id: str) -> int | None:
        """How often a message has been received. None unless it is on a queue of this store."""

    async def delete(self, id: str) -> None: ...


class TimerStore(Protocol):
    """A timer's ticks are messages on the queue of its name."""

    async def last(self, name: str, schedule: str) -> float | None:
        """When it last ticked, or began, under this schedule."""

    async def begin(self, name: str, schedule: str, at: float) -> None: ...

    async def tick(
        self, name: str, schedule: str, at: float, body: bytes, *, last: float = math.inf
    ) -> bool:
        """Record the time and send the message, in one commit.

        False if the last tick is unfinished, or if another server has ticked since `last`.
        """


Decide = Callable[[Mapping[str, bytes]], bytes | None]
"""Given the terms of a name's other holders, it returns this holder's, or None to hold nothing."""


class LeaseStore(Protocol):
    """What processes hold for a while, and lose by dying. A name may have several holders."""

    async def holders(self, name: str) -> dict[str, bytes]:
        """The terms of each lease that has not run out."""

    def hold(self, name: str, holder: str, seconds: float, decide: Decide) -> Awaitable[bool]:
        """Atomically take, renew or give up a lease. True if it is then held.

        `decide` may be called again. In a `shared` store, this lands before any later write.
        """


@dataclass(frozen=True, slots=True)
class Store:
    """It belongs to the event loop on which it was opened."""

    runs: RunStore
    documents: DocumentStore
    nodes: NodeStore
    logs: LogStore
    replies: ReplyStore
    chats: ChatStore
    queues: QueueStore
    timers: TimerStore
    leases: LeaseStore
    shared: bool
    """Whether several servers may use it at once, from any machines."""
    poll: float
    """Seconds between a server's looks for work. Where a look is paid for, they are rarer."""
    shrink: Callable[[], Awaitable[None]]
    """It gives back the space of what was deleted."""
    close: Callable[[], Awaitable[None]]
    """It first finishes the writes that nobody waited for."""

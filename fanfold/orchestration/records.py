"""What is stored about runs and chats.

These are a file format. A new field needs a default, and a renamed one keeps its stored `name`.
`validity` explains the fields that decide whether a result still counts.
"""

from collections.abc import Iterable, Mapping
from typing import Any, Literal, Self

from msgspec import UNSET, Struct, UnsetType, field
from msgspec.structs import replace

from fanfold import owners
from fanfold.codes import Severity
from fanfold.errors import Failure
from fanfold.inputs import Omissions
from fanfold.orchestration.node_id import NodeId
from fanfold.usage import Usage

RunState = Literal["Running", "Suspended", "Completed", "Failed", "Canceled", "Terminated"]
State = Literal["pending", "running", "waiting", "completed", "failed", "skipped"]
SETTLED = ("completed", "failed", "skipped")


class Vertex(Struct, frozen=True, omit_defaults=True):
    """A task without its texts: all that scheduling and reporting need to know."""

    id: str
    type: str
    shape: Literal["single", "map", "tree"] = "single"
    target: str | None = None
    """The specialist, tool or workflow."""
    needs: tuple[str, ...] = ()
    """The tasks that must have ended."""
    source: str | None = None
    """The map whose items flow into this one."""
    delays: tuple[float, ...] = ()
    """Seconds before each further attempt."""
    continue_on_error: bool = False
    min_success: float = 0
    pool: int = 0
    """Whose slots its nodes take. In a plan that uses several models, each has a pool."""
    grouped: bool = False
    """It is a reduce with `group_by`: a map whose items are groups, each with a tree of calls."""
    failed_rows: int = 0
    """How many of a map's items are rows that the input lacks."""
    pack: int = 1
    """How many of a map's items share a request, and so a slot."""
    batched: bool = False
    """The map's first requests are bought ahead, so it starts only once it has all its items."""
    slots: int | None = None
    """The most that it may take at once."""
    gate: str | None = None
    """It is in a round of a loop, which runs only if this task completes."""

    @property
    def is_earlier(self) -> bool:
        """It is a copy of an earlier run's task, and makes no calls."""
        return self.type in ("earlier", "earlier_answers")

    @property
    def has_trees(self) -> bool:
        return self.grouped and not self.is_earlier

    @property
    def is_of_a_loop(self) -> bool:
        return bool(self.gate) or self.type == "gate"

    @property
    def inputs(self) -> tuple[str, ...]:
        return (*self.needs, self.source) if self.source else self.needs


Graph = tuple[Vertex, ...]


def written_ids(graph: Iterable[Vertex]) -> dict[str, list[Vertex]]:
    """The tasks as their author knows them, each with its vertex for every round."""
    found: dict[str, list[Vertex]] = {}
    for task in (each for each in graph if each.type != "gate"):
        found.setdefault(task.id.rpartition("-round-")[0] if task.gate else task.id, []).append(
            task
        )
    return found


def chain_head(vertices: Mapping[str, Vertex], task: str) -> str:
    """The first map of the chain that a map is in. It has the items that the chain began with."""
    while source := vertices[task].source:
        task = source
    return task


ASKED_THE_SAME = " asked the same: "
"""Under `distinct`, it joins the item that asked to the message of that item's fault."""


class Fault(Struct, frozen=True):
    """A failure as it is stored. It holds no provider's or tool's text, so anyone may see it."""

    code: str
    node_id: str | None
    message: str
    severity: Severity = "terminal"
    since: int = 0
    """The epoch since which the node has failed with this code."""
    needed: float | UnsetType = UNSET
    """The nodes, tokens or dollars that a budget lacked the room for."""
    raised: str | UnsetType = UNSET
    """Such as `KeyError at triage.py:12`."""

    @classmethod
    def of(cls, failure: Failure, node: str | None = None, since: int = 0) -> Self:
        needed, raised = failure.needed or UNSET, failure.raised or UNSET
        return cls(str(failure.code), node, str(failure), failure.severity, since, needed, raised)

    @property
    def in_full(self) -> str:
        return f"{self.raised}. {self.message}" if self.raised else self.message


class Question(Struct, frozen=True, omit_defaults=True):
    """What a waiting node asks of a person."""

    request_id: str
    node_id: str
    prompt: str
    response_schema: dict[str, Any]
    to_refuse: str = ""
    """It is set for an approval with a schema of its own."""


class Answer(Struct, frozen=True):
    task: str
    document: str


class Node(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """The latest attempt at a task, an item or a chunk. Earlier attempts are in the log."""

    task: str
    index: int | None = None
    digest: str
    input_hash: str = field(default="", name="given")
    """A hash of the prompt or the arguments, once they are resolved."""
    terms_hash: str = ""
    """A hash of its labels and its reviewer's task, which bear on its result and not on its key."""
    first_digest: str = ""
    """The digest under which it was first given these, if that is not its own."""
    key: str = ""
    """What its idempotency key is made from, if the runs of a series share that."""
    origin: int | None = None
    """Where the item stood before a resume moved it within its array."""
    epoch: int
    state: State
    attempt: int = 1
    crashes: int = 0
    """How often the process has died while this node's tool was running."""
    started: float
    ended: float | None = None
    worked: float = 0
    """The seconds that a map took before a resume opened it again."""
    usage: Usage = field(default_factory=Usage)
    """The total over all attempts and epochs."""
    fault: Fault | None = None
    item: str | None = None
    """The start of a failed node's item, so that what is missing can be named."""
    width: int | None = None
    """How many items a map or a chunk covers."""
    due: float | None = None
    questions: tuple[Question, ...] = field(default=(), name="requests")
    batch: str = ""
    """The batch whose reply is the latest on its account, until it starts."""
    size: int = 0
    """Bytes in the result."""
    result: bytes = b""
    """JSON. Empty unless the node completed and the reader asked for it."""

    @property
    def id(self) -> NodeId:
        stored_under = NodeId.parse(self.task)
        return NodeId(stored_under.task, self.index, stored_under.level)

    def but(self, **changes: Any) -> Self:
        return replace(self, **changes)


class Tally(Struct, frozen=True):
    """Totals over the items or chunks that agree in the first four fields."""

    task: str
    digest: str
    epoch: int
    state: State
    nodes: int
    size: int
    usage: Usage


class Counts(Struct):
    total: int = 0
    completed: int = 0
    failed: int = 0
    skipped: int = 0
    running: int = 0

    @property
    def ended(self) -> int:
        return self.completed + self.failed + self.skipped

    def add(self, state: State, nodes: int) -> None:
        if state != "pending":
            name = "running" if state == "waiting" else state
            setattr(self, name, getattr(self, name) + nodes)


class Totals(Struct, frozen=True):
    counts: Counts
    usage: Usage


class Reply(Struct, frozen=True, kw_only=True):
    """A model's reply, kept so that the same request need not be bought again."""

    key: str
    """A hash of the request, and of the owner and the chat that may reuse it."""
    id: str
    run: str
    node: str
    """The node that bought it, by its origin."""
    place: str
    """That node's task, its index and the length of its map. It sorts in the items' order."""
    bought: float
    usage: Usage
    message: bytes


class Allowance(Struct, frozen=True, omit_defaults=True):
    nodes: int
    slots: int
    tokens: int
    cost: float | None = None
    economy: bool = False


class Ledger(Struct, frozen=True):
    """How one epoch's budget is shared between workers."""

    epoch: int
    spent_before: int
    shares: dict[str, int] = {}
    """What each worker has spent in this epoch, plus what it may still spend."""
    busy: frozenset[str] = frozenset()
    """The workers that may yet give part of their share back."""


class Batch(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """Requests for a map's items `start:stop` that were sent to a provider's Batch API."""

    name: str
    task: str
    digest: str
    start: int
    stop: int
    lines: int
    model: str
    reserved: Usage
    """The most that it can take."""
    sent: float
    is_first: bool
    """No other batch of its map was out when it was sent."""
    wording: str = ""
    """A hash of the task's words and of its specialist."""
    held_back: int = 0
    """The most items that wait for the budget which it has set aside."""
    step: Literal["uploading", "creating", "out", "collected", "deleted"] = "uploading"
    id: str | None = None
    """The provider's."""
    done: int = 0
    ending: str = ""
    resumed: int = 0
    """The run's `resumed` when it ended. A later resume buys ahead again for what is missing."""

    @property
    def is_out(self) -> bool:
        return self.step not in ("collected", "deleted")


class Throughput(Struct, frozen=True):
    """How fast a task's model may be asked."""

    at_once: int
    requests_per_minute: float | None = None
    tokens_per_minute: float | None = None


class Setting(Struct, frozen=True):
    """What `tune` may change in a specialist."""

    agent: str
    model: str
    reasoning_effort: str | None
    pack: int


class Trial(Struct, frozen=True):
    """A run that tries each map on a few items."""

    items: int
    untried: tuple[str, ...]
    """The tasks that were cut from its plan."""
    throughput: dict[str, Throughput]
    as_wide_as: dict[str, str] = {}
    """Each untried map has as many items as the map that is named here."""
    batched: tuple[str, ...] = ()
    """The maps that the whole run would buy in batches. A trial does not wait for those."""
    setting: Setting | None = None
    """It takes the place of the specialist's own."""


class Series(Struct, frozen=True, omit_defaults=True):
    """The runs of one job, from its first start to the rerun that finishes it."""

    id: str
    """That of its first run."""
    previous: str | None = None
    lenders: tuple[str, ...] = ()
    """The earlier runs whose replies this one takes even if it is fresh or has reuse off."""


class Delivery(Struct, frozen=True):
    """How far the notification of one stop has come."""

    stop: str
    tries: int = 0
    due: float = 0
    """No process may try before then: one holds the lease, or a retry is waiting."""
    told: frozenset[str] = frozenset()
    error: str = ""
    """Why the chat's latest try failed, in words that anyone may see."""


class Run(Struct, frozen=True, kw_only=True, omit_defaults=True):
    id: str
    agent: str
    """The owner, whose policy the plan was checked against."""
    session: str | None = None
    in_session_alone: bool = False
    """Its session was made for this one run, so it is not a chat's."""
    workflow: str | None = None
    """The name, if this is a run of a named workflow."""
    title: str | None = None
    input: str | None = None
    """A few words on the input, for a list of runs. The input itself is a document."""
    file: str | None = None
    """The name of the file or folder that the input was read from."""
    has_omissions: bool = False
    """Whether the input lacks anything. A document says what."""
    failed_rows: int = 0
    fingerprint: str
    """A hash of the plan and the input, so that a key cannot be used again for other work."""
    allowance: Allowance
    reuse: Literal["on", "fresh", "off"] = "on"
    """A fresh run stores its replies in place of the old ones. "off" keeps them in its series."""
    trial: Trial | None = None
    series: Series | None = None
    status: RunState
    created: float
    updated: float
    stopped: float | None = None
    """When its work last stopped, unless it is active."""
    pauses: tuple[tuple[float, float], ...] = ()
    """From each earlier stop to the resume after it."""
    version: int = 0
    """Raised by the store with each change."""
    epoch: int = 1
    """Each resume and takeover raises it."""
    resumed: int = 0
    """The epoch that the latest resume began."""
    possibly_stale_tasks: frozenset[str] = field(default=frozenset(), name="reopened")
    """The tasks whose results that resume may change."""
    crashing_nodes: int = 0
    """How many nodes have failed for killing the process, since the latest resume."""
    driver: str | None = None
    """The process that runs it, on an engine where one process does."""
    fault: Fault | None = None
    reason: str | None = None
    """Why it was canceled or terminated."""
    summary: Totals | None = None
    """Kept when the run stops, so that a list of runs reads no nodes."""
    coordinator_usage: Usage | None = None
    """What the turns that started the run and reported on it have used."""
    answers: dict[str, Answer] = {}
    notification: Literal["unwanted", "owed", "given"] = field(default="unwanted", name="notice")
    """Whether someone is to be told when the run stops."""
    in_chat: bool = False
    """Whether that includes its session's coordinator, beside the operator's webhook."""
    delivery: Delivery | None = None
    ledgers: dict[str, Ledger] = {}
    """The ledger of each budget, by the budget's name."""
    batches: tuple[Batch, ...] = ()
    deleting: bool = False
    """Pruning has begun, so parts of the run may be gone."""

    @property
    def stop_id(self) -> str:
        """Names this stop of the run. A run that is resumed stops more than once."""
        return f"{self.epoch}:{self.status}"

    @property
    def owner_kind(self) -> owners.OwnerKind:
        return owners.kind_of(self.agent)

    @property
    def chat(self) -> str | None:
        return None if self.in_session_alone else self.session

    @property
    def active(self) -> bool:
        return self.status == "Running"

    @property
    def owed(self) -> bool:
        return self.notification == "owed" and not self.active

    @property
    def ended(self) -> float | None:
        """Format version 1 did not keep `stopped`, and the last change is the nearest thing."""
        return None if self.active else self.stopped or self.updated

    def seconds(self, start: float, end: float) -> float:
        """The time between the two in which the run was not stopped."""
        paused = sum(max(0, min(end, until) - max(start, since)) for since, until in self.pauses)
        return round(max(0, end - start - paused), 3)

    def is_active_in(self, epoch: int) -> bool:
        return self.active and self.epoch == epoch

    def but(self, **changes: Any) -> Self:
        return replace(self, **changes)


class Message(Struct, frozen=True, omit_defaults=True):
    role: Literal["user", "assistant"]
    text: str
    note: str = ""
    """Text that the model reads with the message, and that people are not shown."""
    attachment: str | None = None
    """The name under which the chat store keeps the attachment."""
    notification: str | None = field(default=None, name="notice")
    """Set if the server wrote the message: the run and the stop that it reports."""
    key: str | None = None
    """The sender's name for the message, so that sending it again takes no second turn."""
    file: str | None = None
    """The name of the file that came with the message."""
    omissions: Omissions | None = None
    """What the attachment lacks."""
    runs: tuple[str, ...] = ()
    """The runs that were started in the turn that this message ends."""

    def but(self, **changes: Any) -> Self:
        return replace(self, **changes)

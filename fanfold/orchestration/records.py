"""What is stored about a run. These are a file format: add fields with defaults, rename none."""

from typing import Any, Literal, Self

from msgspec import Struct, field
from msgspec.structs import replace

from fanfold.codes import Severity
from fanfold.errors import Failure
from fanfold.usage import Usage
from fanfold.values import digest

Status = Literal["Running", "Suspended", "Completed", "Failed", "Canceled", "Terminated"]
State = Literal["pending", "running", "waiting", "completed", "failed", "skipped"]
SETTLED = ("completed", "failed", "skipped")


def node_id(task: str, index: int | None) -> str:
    """`review` is a task, `review[7]` an item, and `digest.2[40]` a batch at level 2."""
    return task if index is None else f"{task}[{index}]"


def task_of(node: str) -> str:
    """The authored task that a node belongs to."""
    return node.partition("[")[0].partition(".")[0]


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

    @property
    def inputs(self) -> tuple[str, ...]:
        return (*self.needs, self.source) if self.source else self.needs


Graph = tuple[Vertex, ...]


class Fault(Struct, frozen=True):
    """A failure, placed. It holds no provider's or tool's text, so it may be shown anywhere."""

    code: str
    node_id: str | None
    message: str
    severity: Severity = "terminal"
    since: int = 0
    """The epoch since which the node has failed in this way."""

    @classmethod
    def of(cls, failure: Failure, node: str, since: int = 0) -> Self:
        return cls(failure.code, node, str(failure), failure.severity, since)

    @property
    def identity(self) -> str:
        """Never one that it had before, or results long since replaced would count again."""
        return f"{self.code} {self.since}"


class Request(Struct, frozen=True):
    """A question for a person."""

    request_id: str
    node_id: str
    prompt: str
    response_schema: dict[str, Any]


class Answer(Struct, frozen=True):
    task: str
    document: str


class Node(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """The latest attempt at a task, an item or a batch. Earlier attempts are in the log."""

    task: str
    index: int | None = None
    digest: str
    """Names the node's inputs. A result under another digest is out of date."""
    epoch: int
    state: State
    attempt: int = 1
    started: float
    ended: float | None = None
    usage: Usage = field(default_factory=Usage)
    """Over all attempts and epochs."""
    fault: Fault | None = None
    item: str | None = None
    """The start of a failed node's item, so that what is missing can be named."""
    width: int | None = None
    """How many items a map or a batch covers."""
    due: float | None = None
    requests: tuple[Request, ...] = ()
    size: int = 0
    """Bytes in the result."""
    result: bytes = b""
    """JSON. Empty unless the node completed and the reader asked for it."""

    @property
    def id(self) -> str:
        return node_id(self.task, self.index)

    def but(self, **changes: Any) -> Self:
        return replace(self, **changes)


class Tally(Struct, frozen=True):
    """Totals over the items or batches that agree in the first four fields."""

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

    def add(self, state: State, nodes: int) -> None:
        if state != "pending":
            name = "running" if state == "waiting" else state
            setattr(self, name, getattr(self, name) + nodes)


class Summary(Struct, frozen=True):
    counts: Counts
    usage: Usage


class Allowance(Struct, frozen=True):
    nodes: int
    slots: int
    tokens: int


class Delivery(Struct, frozen=True):
    """How far the notice of one stop has come."""

    stop: str
    tries: int = 0
    due: float = 0
    """Until then, another process is giving it, or it waits to be tried again."""
    told: frozenset[str] = frozenset()


class Run(Struct, frozen=True, kw_only=True, omit_defaults=True):
    id: str
    agent: str
    """The owner, whose policy the plan was checked against."""
    session: str | None = None
    workflow: str | None = None
    """The name, if this is a run of a named workflow."""
    fingerprint: str
    """Of the plan and the input, to refuse a key that is used again for other work."""
    allowance: Allowance
    status: Status
    created: float
    updated: float
    version: int = 0
    """Raised by the store with each change."""
    epoch: int = 1
    """Raised by each resume and takeover. Work of an earlier epoch can no longer commit."""
    resumed: int = 0
    """The epoch of the latest resume. Failures before it are tried again; later ones stand."""
    reopened: frozenset[str] = frozenset()
    """The tasks whose results that resume put in doubt, until they are confirmed or redone."""
    driver: str | None = None
    fault: Fault | None = None
    reason: str | None = None
    """Why it was canceled or terminated."""
    summary: Summary | None = None
    """Kept when the run stops, so that a list of runs reads no nodes."""
    answers: dict[str, Answer] = {}
    notice: Literal["unwanted", "owed", "given"] = "unwanted"
    """Whether someone is to be told when the run stops."""
    in_chat: bool = False
    """Whether that includes its session's coordinator, beside the operator's webhook."""
    delivery: Delivery | None = None

    @property
    def stop(self) -> str:
        """Tells one stop of the run from its others."""
        return f"{self.epoch}:{self.status}"

    @property
    def active(self) -> bool:
        return self.status == "Running"

    @property
    def owed(self) -> bool:
        return self.notice == "owed" and not self.active

    def drives(self, epoch: int) -> bool:
        return self.active and self.epoch == epoch

    def but(self, **changes: Any) -> Self:
        return replace(self, **changes)

    def state_of(self, stored: Node | Tally) -> State:
        """A stored state as it stands today. Stopping or resuming a run rewrites no nodes."""
        if stored.state == "running":
            return "running" if self.drives(stored.epoch) else "pending"
        if stored.state == "waiting":
            return "waiting" if self.active else "pending"
        doubted = isinstance(stored, Node) and stored.id in self.reopened
        if stored.epoch < self.resumed and (stored.state == "failed" or doubted):
            return "pending"
        return stored.state


class Message(Struct, frozen=True, omit_defaults=True):
    role: Literal["user", "assistant"]
    text: str
    note: str = ""
    """What the model is told with it, and a reader is not."""
    attachment: str | None = None
    """A document's name, under `attachments_of` the session."""
    notice: str | None = None
    """The stop of a run that it tells of, if the server wrote it."""

    def but(self, **changes: Any) -> Self:
        return replace(self, **changes)


def attachments_of(agent: str, session: str) -> str:
    """Stands for a run's id, in storing the documents attached to a chat."""
    return f"chat-{digest(agent, session)[:32]}"

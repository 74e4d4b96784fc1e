"""A run's status, as every front gets it. It is plain JSON data, so fronts only pick and reword.

`Summary` is what a list shows. `Progress` adds the tasks, and `Status` adds the results.
"""

from typing import Any, Literal, NotRequired

# Pydantic describes these types for OpenAPI, and before Python 3.12 it needs this TypedDict.
from typing_extensions import TypedDict

from fanfold.orchestration.progress import TaskState
from fanfold.orchestration.records import RunState
from fanfold.owners import OwnerKind


class Counts(TypedDict):
    total: int
    completed: int
    failed: int
    skipped: int
    running: int


class Usage(TypedDict):
    """What model requests took and cost, and what reusing replies saved."""

    input_tokens: int
    output_tokens: int
    total_tokens: int
    cost: float | None
    cached_tokens: int
    reasoning_tokens: int
    tool_mistakes: int
    repairs: int
    """How often it asked again, after a reply that missed its schema or a pack that failed it."""
    bought_replies: int
    reused_replies: int
    saved_tokens: int
    saved_cost: float | None
    unpriced_models: list[str]
    """The models that make `cost` unknown."""


class Error(TypedDict):
    code: str
    node_id: str | None
    message: str | None
    needed: NotRequired[float]
    """The tokens or dollars that the next request may take, if a budget lacks the room for it."""


class Missing(TypedDict):
    node_id: str
    code: str
    item: str | None


class Pending(TypedDict):
    request_id: str
    node_id: str
    prompt: str
    response_schema: dict[str, Any]
    to_refuse: NotRequired[str]


class NotApproved(TypedDict):
    """An approval that was refused, or not answered in time."""

    node_id: str
    code: str
    stops: list[str]
    """The tasks that depend on it, and so do not run."""


class BatchStatus(TypedDict):
    """Requests that a provider's Batch API has not yet given back."""

    task: str
    model: str
    id: str | None
    """The provider's, once that is known."""
    requests: int
    done: int
    held_back: int
    """The most items that must wait for a later batch, because the budget has no room."""
    sent_time: str


class Level(TypedDict):
    """One level of a reduce."""

    task: str
    calls: int


class Rounds(TypedDict):
    """Those of a `repeat`."""

    begun: int
    max_rounds: int
    ran_out: bool
    """The last round has ended, and the loop's condition still does not hold."""


class TaskStatus(TypedDict):
    """How far one task of a run has come."""

    id: str
    type: str
    shape: Literal["single", "map", "tree"]
    target: str | None
    needs: list[str]
    source: str | None
    final: bool
    """No other task uses it, so it is what the run was for."""
    grouped: bool
    """It is a reduce with `group_by`: a map whose items are groups."""
    pool: int
    """Tasks of one pool share the run's slots."""
    state: TaskState
    partial: bool
    """It has completed, but some of its items failed."""
    counts: Counts
    usage: Usage
    items: int | None
    bytes: int
    """About how large its result is."""
    omitted: NotRequired[bool]
    """It is set in a `Status` that had no room for the result, and has its size in its place."""
    levels: list[Level]
    started: float | None
    ended: float | None
    seconds: float | None
    """How long it took, less the time in which the run was stopped."""
    due: float | None
    projected_cost: float | None
    """What all the items of a running map will have cost, once enough of them have ended."""
    seconds_left: float | None
    rounds: Rounds | None


class Bill(TypedDict):
    calls: int
    """Requests to models."""
    tokens: int
    cost: float | None


class Projection(Bill):
    """What a trial says that the whole run would take, if it reused nothing."""

    seconds: float | None
    """None if the trial bought no reply for some task, and so could not time it, or if the whole
    run would wait for a batch."""
    nodes: int
    max_nodes: int
    guessed: list[str]
    """The tasks for which the figures rest on a guess at the number of rows, items or groups."""
    at_most: NotRequired[Bill | None]
    """The figures if each of those is as large as it can be. None if that is unknown too."""
    over: list[str]
    """The budgets that it would pass, such as `max_tokens`."""


class TrialStatus(TypedDict):
    items: int
    """How many of each map's it tries."""
    untried: list[str]
    """The tasks that it stops before."""
    projection: NotRequired[Projection]
    """A completed trial's `Status` has it."""


class Summary(TypedDict):
    """A run as a list shows it."""

    workflow_id: str
    runtime_status: RunState
    agent: str
    owner_kind: OwnerKind
    workflow: str | None
    title: str
    input_outline: str | None
    input_file: str | None
    created_time: str
    last_updated_time: str
    seconds: float | None
    """Once it has stopped: how long it took, less `paused_seconds`."""
    paused_seconds: float
    """The time between its earlier stops and their resumes."""
    trial: TrialStatus | None
    counts: Counts
    partial: bool
    waiting: bool
    """It waits for a person."""
    usage: Usage
    coordinator_usage: Usage | None
    """The usage of the turns that started the run and reported on it. `usage` leaves it out."""
    error: Error | None


class Progress(Summary):
    """A run with its tasks, and without their results."""

    remedy: str | None
    """What to do about `error`."""
    reason: str | None
    """Why it was canceled or terminated."""
    max_tokens: int
    max_cost: float | None
    max_parallelism: int
    economy: bool
    pending: list[Pending]
    not_approved: list[NotApproved]
    batches: list[BatchStatus]
    tasks: list[TaskStatus]


class Status(Progress):
    """A run with its tasks, its results, and what is missing from them."""

    custom_status: Any
    missing: list[Missing]
    """The first failed nodes. `counts.failed` says how many there are."""
    output: dict[str, Any]

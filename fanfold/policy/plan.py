"""The plan grammar. Docstrings and descriptions here are read by the coordinator's model."""

from typing import Annotated, Any, ClassVar, Literal, Self, get_args

from pydantic import AwareDatetime, BaseModel, ConfigDict, Field, model_validator
from pydantic.json_schema import SkipJsonSchema

from fanfold import limits
from fanfold.policy.durations import Duration, seconds
from fanfold.shapes import UNKNOWN
from fanfold.values import objects_in

Schema = dict[str, Any]


class Frozen(BaseModel):
    model_config = ConfigDict(
        frozen=True, extra="forbid", defer_build=True, serialize_by_alias=True
    )


class Backoff(Frozen):
    """The wait before the first retry, how it grows, and the most that it may be."""

    initial: Duration = "PT1S"
    multiplier: float = Field(default=2.0, ge=1, le=10)
    max: Duration = "PT15M"

    @model_validator(mode="after")
    def _bounded(self) -> Self:
        if seconds(self.initial) > 300 or seconds(self.max) > 900:
            raise ValueError("initial is at most PT5M, and max at most PT15M")
        return self


class Retry(Frozen):
    """How often a transient failure is tried again."""

    max_attempts: int = Field(ge=1, le=5)
    backoff: Backoff | None = None

    @property
    def delays(self) -> tuple[float, ...]:
        """Seconds before the second attempt, the third, and so on."""
        backoff = self.backoff or Backoff()
        first, longest = seconds(backoff.initial), seconds(backoff.max)
        retries = range(self.max_attempts - 1)
        return tuple(min(first * backoff.multiplier**retry, longest) for retry in retries)


class Execution(Frozen):
    timeout: Duration | None = Field(default=None, description="Per attempt, at most PT10M.")
    retry: Retry | None = None
    continue_on_error: bool = False
    min_success: float | None = Field(
        default=None,
        ge=0,
        le=1,
        description="With continue_on_error: the share of items that must succeed.",
    )
    max_parallelism: int | None = Field(default=None, ge=1, description="A map's own cap.")


Scalar = bool | int | float | str | None


class Condition(Frozen):
    ref: str
    operator: Literal[
        "equals", "not_equals", "in", "greater_than", "less_than", "at_least", "at_most"
    ]
    value: Scalar | list[Scalar]


class Round(Frozen):
    loop: str
    number: int
    gate: str
    """The round runs only if this task completes."""


class _Task(Frozen):
    templated: ClassVar[tuple[str, ...]] = ()
    """The paths of the fields that may hold references, as a plan spells them."""

    id: str = Field(pattern=r"^[A-Za-z0-9_-]{1,64}$")
    depends_on: tuple[str, ...] = Field(default=(), fail_fast=True)
    in_round: SkipJsonSchema[Round | None] = None
    """No written plan may hold it."""


class _Call(_Task):
    when: Condition | None = None
    for_each: Annotated[Any, Field(description="One reference to an array, or an array.")] = None
    key: SkipJsonSchema[str | None] = Field(default=None, min_length=1)
    execution: Execution = Field(default_factory=Execution)


class Combine(Frozen):
    """Merges partial results, given as ${items}, when a reduce needs more than one call."""

    agent: str
    task: str = Field(min_length=1)


class Review(Frozen):
    agent: str
    task: str = Field(
        min_length=1, description="The question. It is shown the task and the answer."
    )
    max_rounds: int = Field(default=3, ge=1, le=limits.ROUNDS)


class AgentTask(_Call):
    """Ask a specialist. The result is {agent, text}, plus data under a response_schema."""

    templated = (
        *("when.ref", "key", "for_each", "reduce"),
        *("task", "each", "group_by", "combine.task", "review.task", "labels", "files"),
    )

    type: Literal["sub_agent"]
    agent: str
    task: str = Field(min_length=1)
    files: list[str] | None = Field(default=None, min_length=1, max_length=limits.IMAGES)
    reduce: str | None = Field(default=None, description="One reference to an array of any length.")
    each: str | None = Field(default=None, min_length=1)
    group_by: str | None = Field(default=None, min_length=1)
    combine: Combine | None = None
    distinct: bool = Field(default=False, description="Ask once for items whose task is the same.")
    votes: int = Field(default=1, ge=1, le=limits.VOTES)
    review: Review | None = None
    response_schema: Schema | None = None

    @property
    def labels(self) -> list[str] | None:
        """The references that stand for an `enum` in its schema."""
        enums = (each.get("enum") for each in objects_in(self.response_schema))
        return [each for each in enums if isinstance(each, str)] or None


class ToolTask(_Call):
    """Call a workflow tool. The result is what it returns."""

    templated = ("when.ref", "key", "for_each", "args")

    type: Literal["tool"] = "tool"
    tool: str
    args: dict[str, Any] | str = Field(default_factory=dict)


class SplitTask(_Task):
    """Cut texts into pieces."""

    templated = ("when.ref", "from")

    type: Literal["split"]
    when: Condition | None = None
    from_: str = Field(alias="from")
    field: str = "text"
    tokens: int = Field(default=4000, ge=1, le=10_000_000)


class QueryTask(_Task):
    """Run one SELECT. The result is an array of rows."""

    templated = ("when.ref", "from")

    type: Literal["query"]
    when: Condition | None = None
    from_: dict[str, Any] = Field(alias="from", description="Each table's name, and a reference.")
    sql: str = Field(min_length=1, max_length=limits.SQL_CHARACTERS)


class WaitTask(_Task):
    """Wait for a duration, or until a time."""

    templated = ("when.ref",)

    type: Literal["wait"]
    when: Condition | None = None
    duration: Duration | None = None
    until: AwareDatetime | None = None

    @model_validator(mode="after")
    def _one_end(self) -> Self:
        if (self.duration is None) == (self.until is None):
            raise ValueError("give exactly one of duration and until")
        return self


class ApprovalTask(_Task):
    """Ask a person. After a refusal or a timeout, nothing that depends on it runs."""

    templated = ("prompt",)

    type: Literal["approval"]
    prompt: str = Field(min_length=1)
    timeout: Duration | None = None
    response_schema: Schema | None = None


class FrameworkTask(_Task):
    """An agent-framework workflow registered in Python. No written plan may hold one."""

    type: Literal["graph"]
    workflow: str


class EarlierTask(_Call):
    """What `${runs.ID.TASK.result}` leads to. No written plan may hold it."""

    templated = ("made_from",)

    id: str
    type: Literal["earlier", "earlier_answers"]
    """The results of `earlier_answers` are specialists' envelopes."""
    run: str
    grouped: bool = False
    made_from: list[str] = Field(default_factory=list)
    """The earlier run's tasks in which something failed on the way to it."""
    source_shape: Any = Field(default=UNKNOWN, exclude=True)
    result_shape: Any = Field(default=UNKNOWN, exclude=True)
    """The shapes are known only at the start, when the plan is checked."""


CallTask = AgentTask | ToolTask | EarlierTask
_Repeatable = AgentTask | ToolTask | SplitTask | QueryTask | WaitTask | ApprovalTask


class RepeatTask(_Task):
    """Run tasks in rounds. The result has the last task's result of each round."""

    templated = ("when.ref",)

    type: Literal["repeat"]
    when: Condition | None = None
    tasks: tuple[Annotated[_Repeatable, Field(discriminator="type")], ...]
    max_rounds: int = Field(ge=1, le=limits.ROUNDS)
    until: Condition | None = None


class Gate(_Task):
    """It stands before a loop's first round, or after one. No written plan may hold it."""

    templated = ("when.ref", "until.ref", "earlier", "value")

    type: Literal["gate"]
    like: str
    """The task whose result has the shape of a round's value."""
    when: Condition | None = None
    until: Condition | None = None
    earlier: str | None = None
    value: str | None = None
    is_last: bool = False


class RepeatEnd(_Task):
    """It depends on all of a loop's gates, in order. No written plan may hold it."""

    templated = ("values",)

    type: Literal["repeat_end"]
    like: str
    values: list[str]


Task = _Repeatable | RepeatTask | EarlierTask | FrameworkTask | Gate | RepeatEnd
KINDS: dict[str, type[Task]] = {
    get_args(kind.model_fields["type"].annotation)[0]: kind
    for kind in get_args(_Repeatable | RepeatTask)
}
"""The kinds that a plan may be written with, by their `type`."""


def is_map(task: Task | None) -> bool:
    """Whether its result has an entry for each item. A reduce's groups are such items."""
    grouped = isinstance(task, AgentTask) and bool(task.group_by)
    return grouped or (isinstance(task, CallTask) and task.for_each is not None)


class Plan(Frozen):
    tasks: tuple[Annotated[Task, Field(discriminator="type")], ...]

    def written(self) -> dict[str, Any]:
        """The plan as an author would write it, without defaults."""
        return {"tasks": [*map(written, self.tasks)]}

    def as_authored(self) -> dict[str, Any]:
        """`written`, without what its references to earlier runs have added."""
        return {"tasks": [written(t) for t in self.tasks if not isinstance(t, EarlierTask)]}

    @property
    def specialists(self) -> set[str]:
        tasks = (each for task in self.tasks for each in getattr(task, "tasks", [task]))
        asking = [task for task in tasks if isinstance(task, AgentTask)]
        return {each.agent for task in asking for each in (task, task.combine, task.review) if each}


def written(task: Task) -> dict[str, Any]:
    fields = {"id": task.id, "type": task.type} | task.model_dump(
        mode="json", exclude_defaults=True
    )
    return (
        fields | {"tasks": [*map(written, task.tasks)]} if isinstance(task, RepeatTask) else fields
    )

"""What requests hold, and, for the OpenAPI description alone, what replies hold."""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field

from fanfold.errors import Problem
from fanfold.orchestration.records import State, Status


class _Body(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, defer_build=True)


class Turn(_Body):
    model_config = ConfigDict(extra="ignore")

    prompt: str = Field(pattern=r"\S")
    input: Any = Field(None, description="Data for the turn's plans to use as ${input}.")


class Start(_Body):
    plan: dict[str, Any] | Annotated[str, Field(min_length=1)] = Field(
        description="A plan, or the name of a workflow."
    )
    input: Any = None
    agent: str | None = Field(None, description="The plan's owner. By default, `main`.")


class Stop(_Body):
    reason: str | None = Field(None, max_length=500)


class Resume(_Body):
    max_tokens: Annotated[int, Field(ge=1, le=10**15)] | None = Field(
        None, description="A new budget. Only the admin may give one."
    )


class Answer(_Body):
    response: Any = Field(description="It must fit the request's `response_schema`.")


class _Reply(BaseModel):
    model_config = ConfigDict(extra="allow", defer_build=True)


class Error(_Reply):
    error: str
    error_code: str | None = None
    problems: list[Problem] = []


class Counts(_Reply):
    total: int
    completed: int
    failed: int
    skipped: int
    running: int


class Usage(_Reply):
    input_tokens: int
    output_tokens: int
    total_tokens: int
    cost: float | None


class Fault(_Reply):
    code: str
    node_id: str | None
    message: str


class Request(_Reply):
    request_id: str
    node_id: str
    prompt: str
    response_schema: dict[str, Any]


class Headline(_Reply):
    workflow_id: str
    runtime_status: Status
    agent: str
    workflow: str | None
    created_time: str
    last_updated_time: str
    counts: Counts
    partial: bool
    usage: Usage
    error: Fault | None


class Envelope(Headline):
    custom_status: Any
    missing: list[dict[str, Any]]
    pending: list[Request]
    output: dict[str, Any]


class Workflows(_Reply):
    workflows: list[Envelope]


class Listed(Headline):
    waiting: bool = Field(description="Whether it waits for a person.")


class RunPage(_Reply):
    runs: list[Listed]
    next: float | None = Field(description="The `before` of the next page.")


class Started(_Reply):
    workflow_id: str
    href: str


class Task(_Reply):
    id: str
    type: str
    shape: Literal["single", "map", "tree"]
    target: str | None
    needs: list[str]
    source: str | None
    state: State
    counts: Counts
    usage: Usage
    items: int | None
    levels: list[dict[str, Any]]
    started: float | None
    ended: float | None
    due: float | None


class Progress(Listed):
    reason: str | None
    max_tokens: int
    max_parallelism: int
    pending: list[Request]
    tasks: list[Task]


class Node(_Reply):
    node_id: str
    state: State
    attempt: int = 1
    started: float | None = None
    ended: float | None = None
    usage: Usage | None = None
    error: Fault | None = None
    item: str | None = None


class NodePage(_Reply):
    nodes: list[Node]
    next: int | None


class NodeDetail(Node):
    task: dict[str, Any]
    attempts: list[dict[str, Any]]
    result: Any = None


class States(_Reply):
    total: int
    start: int
    states: str = Field(pattern="^[prwcfs]*$")


class ResultPage(_Reply):
    result: Any
    total: int | None = Field(description="A map's items. Null for any other task.")
    next: int | None


class LogPage(_Reply):
    entries: list[dict[str, Any]]
    next: int | None = Field(description="The `after` of the next page.")


class Chat(_Reply):
    session_id: str
    response: str
    model: str
    tool_calls: list[dict[str, Any]]


class History(_Reply):
    messages: list[dict[str, Any]]
    truncated: bool

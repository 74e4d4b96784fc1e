"""What requests hold, and the replies that only HTTP gives. `status` has the rest."""

from typing import Annotated, Any, NotRequired

from pydantic import BaseModel, ConfigDict, Field
from typing_extensions import TypedDict

from fanfold.errors import Problem
from fanfold.service.estimates.tuning import SAMPLE
from fanfold.service.results.diff import Diff
from fanfold.service.results.groups import Groups
from fanfold.service.results.marks import ListedMark
from fanfold.service.results.mentions import Mention
from fanfold.service.results.score import ToCheck
from fanfold.service.status.transcript import TranscriptStep
from fanfold.service.status.types import Status

EARLIER_ATTACHMENT = "The id of one in the chat's history, or `none`. By default, the latest."


class _Body(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, defer_build=True)


class TurnBody(_Body):
    model_config = ConfigDict(extra="ignore")

    prompt: str = Field(pattern=r"\S")
    input: Any = Field(None, description="Data for the turn's plans to use as ${input}.")
    attachment: str | None = Field(None, description=EARLIER_ATTACHMENT)


class StartBody(_Body):
    plan: dict[str, Any] | Annotated[str, Field(min_length=1)] = Field(
        description="A plan, or the name of a workflow."
    )
    input: Any = None
    agent: str | None = Field(None, description="The plan's owner. By default, `main`.")
    title: str | None = Field(None, description="What lists call the run.")
    fresh: bool = Field(False, description="Reuse no reply of an earlier run.")
    economy: bool | None = Field(None, description="Pay half, and wait up to a day.")


class JobBody(_Body):
    name: str = Field(pattern=r"\S", max_length=100)


class StopBody(_Body):
    reason: str | None = Field(None, max_length=500)


class ResumeBody(_Body):
    max_tokens: Annotated[int, Field(ge=1, le=10**15)] | None = Field(
        None, description="A new budget. Only the admin may give one."
    )
    max_cost: Annotated[float, Field(gt=0)] | None = Field(
        None, description="The same, in dollars."
    )
    economy: bool | None = Field(None, description="Pay half from now on, or the full price.")


class AnswerBody(_Body):
    response: Any = Field(
        description="It must fit the request's `response_schema`. At an approval, "
        '`"approved": true` lets the run go on, and `false` refuses.'
    )


class MarkBody(_Body):
    index: int
    verdict: bool | dict[str, Any] = Field(
        description="Whether the answer is right, or the right value of each field that is wrong."
    )
    task: str | None = None


class WordsBody(_Body):
    words: list[str] = Field(max_length=2_000)


class TuneBody(_Body):
    plan: dict[str, Any] | Annotated[str, Field(min_length=1)]
    input: Any = None
    agent: str | None = None
    task: str | None = None
    sample: int = SAMPLE
    expect: dict[str, str] | None = Field(None, description="Each field's column with the truth.")
    fields: list[str] = []
    max_cost: float | None = None


class ErrorBody(TypedDict):
    error: str
    error_code: NotRequired[str]
    problems: NotRequired[list[Problem]]


class RunLink(TypedDict):
    workflow_id: str
    href: str


class Started(RunLink):
    notes: list[str]
    """How its file was read, and what was left out."""


class KeptJob(TypedDict):
    job_id: str
    name: str
    agent: str


class SessionRuns(TypedDict):
    workflows: list[Status]


class LogPage(TypedDict):
    entries: list[dict[str, Any]]
    next: int | None


class Transcript(TypedDict):
    steps: list[TranscriptStep]


class GroupsFound(TypedDict):
    groups: Groups | None


class Mentions(TypedDict):
    mentions: dict[str, Mention]


class RowsToCheck(TypedDict):
    rows: list[ToCheck]
    choices: dict[str, list[Any]]
    """The values that each of the answer's enums and booleans may have."""


class Marks(TypedDict):
    marks: list[ListedMark]


class DiffPage(Diff):
    next: int | None
    """The `start` of the next page of rows."""

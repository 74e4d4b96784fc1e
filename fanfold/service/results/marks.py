"""What people have said of answers. Marks belong to no run, so `prune` leaves them.

They are kept by a row's key, among those of one specialist on one task of one owner and chat.
"""

import time
from asyncio import gather
from collections.abc import Mapping, Sequence
from typing import Any, Self

from msgspec import Struct
from msgspec.json import Decoder
from typing_extensions import TypedDict

from fanfold import limits
from fanfold.errors import Invalid, Problem
from fanfold.orchestration.activities.collections import WRITES_AT_ONCE
from fanfold.orchestration.records import Run
from fanfold.orchestration.stores.protocols import Store
from fanfold.policy import labels
from fanfold.policy.plan import AgentTask, CallTask, ToolTask
from fanfold.policy.rounds import as_written
from fanfold.service.results.answers import Answers
from fanfold.service.results.row import Row, fields
from fanfold.service.status.run_status import timestamp
from fanfold.values import admit, digest, encode

SCOPES = "marks"
"""It stands in for a run's id, and its documents list the scopes."""
PREFIXES = ("", "source_", "", "")
"""Of the parts that `parts` gives."""


class Scope(Struct, frozen=True):
    owner: str
    chat: str | None
    task: str
    specialist: str

    @classmethod
    def of(cls, run: Run, task: CallTask) -> Self:
        assert isinstance(task, AgentTask | ToolTask)
        asked = task.agent if isinstance(task, AgentTask) else task.tool
        # All of a program's maps have this id unless it says otherwise, so it names none of them.
        is_unnamed = run.owner_kind == "program" and task.id == "map"
        # Two runs of a loop may end in different rounds.
        id = as_written(task.id) if task.in_round else task.id
        name = task.task if is_unnamed and isinstance(task, AgentTask) else id
        return cls(run.agent, run.chat, name, asked)

    @property
    def holder(self) -> str:
        """What stands in for a run's id in its marks' documents."""
        return f"{SCOPES}-{digest(encode(self))[:32]}"


class Mark(Struct, frozen=True):
    """It is a stored format."""

    key: str
    source: Any
    answer: Any
    """The answer that was judged."""
    right: bool
    values: dict[str, Any]
    """The right value of each field that was wrong, if the person gave it."""
    run: str
    time: float


class ListedMark(TypedDict):
    owner: str
    task: str
    specialist: str
    key: str
    right: bool
    workflow_id: str
    time: str
    source: Any
    answer: Any
    values: dict[str, Any]


_scope, _mark = Decoder(Scope).decode, Decoder(Mark).decode


async def read_scopes(store: Store) -> list[Scope]:
    return [*map(_scope, await store.documents.all(SCOPES))]


async def read_marks(store: Store, scope: Scope) -> dict[str, Mark]:
    return {mark.key: mark for mark in map(_mark, await store.documents.all(scope.holder))}


async def all_marks(store: Store) -> list[ListedMark]:
    """Oldest first. A chat's id opens the chat, so it is left out."""
    found = [
        ListedMark(
            owner=scope.owner,
            task=scope.task,
            specialist=scope.specialist,
            key=mark.key.replace("\n", " "),
            right=mark.right,
            workflow_id=mark.run,
            time=timestamp(mark.time),
            source=mark.source,
            answer=mark.answer,
            values=mark.values,
        )
        for scope in await read_scopes(store)
        for mark in (await read_marks(store, scope)).values()
    ]
    return sorted(found, key=lambda each: each["time"])


def parts(mark: ListedMark) -> tuple[dict[str, Any], ...]:
    """Its columns in a table. That can be an input, with `right_FIELD` as the truth."""
    about: dict[str, Any] = {**mark}
    source, answer = fields(about.pop("source"), "item"), fields(about.pop("answer"), labels.WHOLE)
    values = about.pop("values")
    right = answer | values if mark["right"] or values else {}
    return (
        {f"mark_{name}": value for name, value in about.items()},
        source,
        {f"answered_{name}": value for name, value in answer.items()},
        {f"right_{name}": value for name, value in right.items()},
    )


async def delete_marks(store: Store) -> None:
    for holder in (*(scope.holder for scope in await read_scopes(store)), SCOPES):
        await store.runs.delete(holder)


def in_random_order(scope: Scope, keys: Sequence[str]) -> list[int]:
    """The rows' positions. Every run has its rows in the same order, whatever their answers."""
    holder = scope.holder
    return sorted(range(len(keys)), key=lambda at: digest(holder, keys[at]))


async def put_marks(store: Store, answers: Answers, verdicts: Mapping[int, Any]) -> None:
    """Each row's is True, False, or the right value of each wrong field. It replaces any before."""
    positions = {row.index: at for at, row in enumerate(answers.rows)}
    marks = [_mark_of(answers, positions.get(index), index, v) for index, v in verdicts.items()]
    scope = Scope.of(answers.run, answers.task)
    await store.documents.put(SCOPES, scope.holder, encode(scope))
    for start in range(0, len(marks), WRITES_AT_ONCE):
        some = marks[start : start + WRITES_AT_ONCE]
        await gather(*(store.documents.put(scope.holder, digest(m.key), encode(m)) for m in some))


def _mark_of(answers: Answers, at: int | None, index: int, verdict: Any) -> Mark:
    if at is None or (row := answers.rows[at]).status not in ("completed", "failed"):
        raise _refusal("row", f"{answers.task.id!r} has no answered row {index}")
    verdict = bool(verdict) if verdict in (True, False) else verdict  # NumPy has its own.
    if not isinstance(verdict, bool) and not (isinstance(verdict, Mapping) and verdict):
        raise _refusal("verdict", "must be true, false, or an object with the right values")
    written = {} if isinstance(verdict, bool) else verdict
    values = {name: _right_value(answers, name, value) for name, value in written.items()}
    right = verdict is True or (bool(values) and _has(row, values))
    if right and row.status == "failed":
        raise _refusal("verdict", f"row {index} failed, so it is not right; give its right value")
    return Mark(
        answers.keys[at], row.source, row.result, right, values, answers.run.id, time.time()
    )


def _has(row: Row, values: Mapping[str, Any]) -> bool:
    own = [labels.identity(labels.label_at(row.result, name)) for name in values]
    return row.status == "completed" and own == [*map(labels.identity, values.values())]


def _right_value(answers: Answers, field: str, written: Any) -> Any:
    admit(written, "verdict", limits.ANSWER_BYTES)
    if field not in answers.closed_fields:
        answers.checked_fields([field])
    try:
        return labels.spelling_of(field, answers.closed_fields, answers.given).value(written)
    except ValueError as reason:
        raise _refusal("verdict", f"{field} {reason}") from None


def _refusal(place: str, message: str) -> Invalid:
    return Invalid(Problem("value_invalid", place, message))

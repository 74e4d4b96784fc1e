"""What a program is given of a task's result."""

import re
from collections.abc import Sequence
from copy import copy
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from fanfold.codes import Code
from fanfold.errors import FanfoldError
from fanfold.orchestration.records import State
from fanfold.service.python import frames
from fanfold.service.results import rows
from fanfold.service.status.failures import Cause
from fanfold.service.status.run_status import why_unfinished
from fanfold.service.status.types import Status

S = TypeVar("S", covariant=True)
T = TypeVar("T", covariant=True)


@dataclass(frozen=True, eq=False)
class Given:
    """The items of one call."""

    frame: Any = None
    """The pandas or Polars table that they came from, or None."""


Origin = tuple[Given, int]
"""The items that a row began among, and its position there."""
_UNKNOWN = Given()


class _Traced:
    # It is no field of the dataclass, so that `asdict` and `pickle` copy no table with a row.
    __slots__ = ("_origin",)


@dataclass(frozen=True, slots=True)
class Row(_Traced, Generic[S, T]):
    """One item of a map, one group of a reduce, or one element of any other result."""

    index: int
    source: S
    """The item as it was given. A group's is `{"group": value}`."""
    result: T | None
    """None unless it completed."""
    status: State
    error: str | None
    """The code of its failure."""
    group: Any = None
    partial: bool = False
    """Something failed on the way to it, such as a row that it reduces, so it may lack that."""


def with_origin(row: Row[S, T], origin: Origin) -> Row[S, T]:
    object.__setattr__(row, "_origin", origin)
    return row


def origin_of(row: Row[Any, Any]) -> Origin:
    return getattr(row, "_origin", (_UNKNOWN, row.index))


class RowList(list[Row[S, T]]):
    """A task's rows, in order. As a frame they have the columns of an exported table."""

    run_id = ""
    frame: Any = None
    """The table that the items came from, if any. It gives an empty list its columns."""
    empty_columns: Sequence[str] = ()
    """The columns of a query whose result has no rows."""

    def __add__(self, other: list[Any]) -> "RowList[S, T]":  # type: ignore[override]
        joined = copy(self)
        joined += other
        return joined

    @property
    def partial(self) -> bool:
        """Whether any row has failed, or is `partial` itself."""
        return any(row.status == "failed" or row.partial for row in self)

    def one(self, *, partial: bool = False) -> T:
        """The result of the only row, such as that of a reduce without `group_by`.

        A bare result cannot show that some of its items failed, so that needs `partial=True`.
        """
        if len(self) != 1 or self[0].result is None:
            raise ValueError(f"expected one row with a result, and there are {len(self):,} rows")
        if self[0].partial and not partial:
            raise ValueError("the result lacks rows that failed; accept it with one(partial=True)")
        return self[0].result

    def to_pandas(self) -> Any:
        """A `pandas.DataFrame`, with the index of the one that the items came from."""
        return frames.to_pandas(self._stored(), self._given(), self.empty_columns)

    def to_polars(self) -> Any:
        """A `polars.DataFrame`."""
        return frames.to_polars(self._stored(), self._given(), self.empty_columns)

    def _given(self) -> Any:
        """The rows of their own tables that these began as, or None unless each has one."""
        origins = [(given.frame, position) for given, position in map(origin_of, self)]
        return frames.gather(origins) if origins else frames.take(self.frame, [])

    def _stored(self) -> list[rows.Row]:
        return [rows.Row(r.index, r.source, r.result, r.status, r.error) for r in self]


class RunStopped(FanfoldError):
    """A run failed, or was suspended or canceled. What it finished is kept."""

    def __init__(self, status: Status, cause: Cause | None = None) -> None:
        """`cause` is the commonest one among the items that failed."""
        error = why_unfinished(status)
        assert error
        code, remedy = error["code"], status["remedy"] or ""
        said = f"{error['message']} [{code}]."
        if code in (Code.OUT_OF_MONEY, Code.OUT_OF_TOKENS):
            limit = "max_cost" if code == Code.OUT_OF_MONEY else "max_tokens"
            said = f"{limit}={status.get(limit)} does not cover the next request [{code}]."
            remedy = f"Call again with a higher {limit}=."
        elif cause and code in (Code.ALL_ITEMS_FAILED, Code.MIN_SUCCESS_MISSED):
            said += f" {cause['count']:,} {cause['label']}: {cause['message']} [{cause['code']}]."
            remedy = cause["remedy"]
        elif code == Code.INTERRUPTED:
            said = f"the run was interrupted [{code}]."
        # The remedies are written for the command line, and a program has no run to resume.
        remedy = re.sub(r"\b([Rr])esume( the run)?", r"\1un it again", remedy)
        state = status["runtime_status"].lower()
        super().__init__(f"run {status['workflow_id']} is {state}: {said} {remedy}".rstrip())
        self.status = status

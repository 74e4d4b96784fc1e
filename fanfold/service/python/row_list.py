"""A program's rows, and the tables that they came from."""

from collections.abc import Sequence
from copy import copy
from dataclasses import dataclass
from typing import Any

from fanfold.service.python import frames
from fanfold.service.results.row import Row, S, T
from fanfold.service.status.types import Usage


@dataclass(frozen=True, eq=False)
class CallItems:
    """The items of one call."""

    frame: Any = None
    """The pandas or Polars table that they came from, or None."""


Origin = tuple[CallItems, int]
"""The items that a row began among, and its position there."""
_UNKNOWN = CallItems()


def with_origin(row: Row[S, T], origin: Origin) -> Row[S, T]:
    object.__setattr__(row, "_origin", origin)
    return row


def origin_of(row: Row) -> Origin:
    return getattr(row, "_origin", (_UNKNOWN, row.index))


class RowList(list[Row[S, T]]):
    """A task's rows, in order. As a frame they have the columns of an exported table."""

    run_id = ""
    usage: Usage | None = None
    """What the task took and cost. A list that was joined from several has none."""
    frame: Any = None
    """The table that the items came from, if any. It gives an empty list its columns."""
    empty_columns: Sequence[str] = ()
    """The columns of a query whose result has no rows."""

    def __add__(self, other: list[Any]) -> "RowList[S, T]":  # type: ignore[override]
        joined = copy(self)
        joined += other
        joined.usage = None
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
        return frames.to_pandas(self, self._source_rows(), self.empty_columns)

    def to_polars(self) -> Any:
        """A `polars.DataFrame`."""
        return frames.to_polars(self, self._source_rows(), self.empty_columns)

    def _source_rows(self) -> Any:
        """The rows of their own tables that these began as, or None unless each has one."""
        origins = [(items.frame, position) for items, position in map(origin_of, self)]
        return frames.gather(origins) if origins else frames.take(self.frame, [])

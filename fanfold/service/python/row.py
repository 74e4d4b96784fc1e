"""What a program is given of a task's result."""

from dataclasses import asdict, dataclass, is_dataclass
from importlib import import_module
from typing import Any, Generic, TypeVar

from pydantic import BaseModel

from fanfold.data.writers.table import Columns
from fanfold.errors import FanfoldError
from fanfold.orchestration.records import State
from fanfold.service import rows
from fanfold.service.status import Status, why_unfinished

S = TypeVar("S", covariant=True)
T = TypeVar("T", covariant=True)


@dataclass(frozen=True, slots=True)
class Row(Generic[S, T]):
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


class RowList(list[Row[S, T]]):
    """A task's rows, in order. As a frame they have the columns of an exported table."""

    def one(self) -> T:
        """The result of the only row, such as that of a reduce without `group_by`."""
        if len(self) != 1 or self[0].result is None:
            raise ValueError(f"expected one row with a result, and there are {len(self):,} rows")
        return self[0].result

    def to_pandas(self) -> Any:
        """A `pandas.DataFrame`."""
        return import_module("pandas").DataFrame(self._columns())

    def to_polars(self) -> Any:
        """A `polars.DataFrame`."""
        return import_module("polars").DataFrame(self._columns(), strict=False)

    def _columns(self) -> dict[str, list[Any]]:
        table = Columns(rows.PREFIXES)
        parts = [
            rows.parts(rows.Row(r.index, _plain(r.source), _plain(r.result), r.status, r.error))
            for r in self
        ]
        for each in parts:
            table.note(each)
        table.expect(2, "status", "error")
        cells = list(map(table.cells, parts))
        return {name: [row[n] for row in cells] for n, name in enumerate(table.columns)}


class RunStopped(FanfoldError):
    """A run failed, or was suspended or canceled. What it finished is kept."""

    def __init__(self, status: Status) -> None:
        error = why_unfinished(status)
        assert error
        said = [f"{error['message']} [{error['code']}]", status["remedy"]]
        super().__init__(
            f"run {status['workflow_id']} is {status['runtime_status'].lower()}: "
            + " ".join(filter(None, said))
        )
        self.status = status


def _plain(value: Any) -> Any:
    """Unlike JSON, this keeps a date a date."""
    if isinstance(value, BaseModel):
        return value.model_dump()
    return asdict(value) if is_dataclass(value) and not isinstance(value, type) else value

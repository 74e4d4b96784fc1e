"""One item of a task's result, as every front and every export has it."""

from dataclasses import dataclass, field
from typing import Any, Generic

# Before Python 3.13, only this one takes a default.
from typing_extensions import TypeVar

from fanfold.orchestration.records import State

S = TypeVar("S", covariant=True, default=Any)
T = TypeVar("T", covariant=True, default=Any)

PREFIXES = ("source_", "data_", "")


class _Traced:
    # A program's rows know which table they came from. That is no field of the dataclass, so that
    # `asdict` and `pickle` copy no table with a row.
    __slots__ = ("_origin",)


@dataclass(frozen=True, slots=True)
class Row(_Traced, Generic[S, T]):
    """One item of a map, one group of a reduce, or one element of any other result."""

    index: int
    source: S
    """What the item began as, at the head of its chain. A group's is `{"group": value}`."""
    result: T | None
    """Its answer, without the envelope. None unless it completed."""
    status: State
    error: str | None
    """The code of its failure."""
    group: Any = None
    partial: bool = False
    """Something failed on the way to it, such as a row that it reduces, so it may lack that."""
    reused: bool = field(default=False, compare=False)
    """Every reply that it took came from the store, so it cost nothing."""
    votes: dict[str, int] | None = None
    """How many were `for` its answer, of those that were `asked`."""
    rounds: int | None = None
    """How many drafts it took to pass its review."""


def parts(row: Row) -> tuple[dict[str, Any], ...]:
    """A row's columns in a table. `PREFIXES` renames those of each part whose names are taken."""
    ending: dict[str, Any] = {"status": row.status, "error": row.error}
    ending |= {f"votes_{name}": count for name, count in (row.votes or {}).items()}
    ending |= {"rounds": row.rounds} if row.rounds else {}
    return fields(row.source, "item"), fields(row.result, "answer"), ending


def fields(value: Any, name: str) -> dict[str, Any]:
    """An object's own. Any other value is one field, with this name."""
    if isinstance(value, dict):
        return value
    return {} if value is None else {name: value}

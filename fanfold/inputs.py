"""An input that knows what it lacks, such as a folder's rows without its unreadable files."""

from collections.abc import Iterable, Sequence
from typing import Any

from msgspec import Struct


class FailedRow(Struct, frozen=True):
    index: int
    """Its position among all the rows, failed or not."""
    source: Any
    """What is known of it, such as a file's `{path}`."""
    code: str
    message: str


class Omissions(Struct, frozen=True, omit_defaults=True):
    """It is stored with a run, so each field's name is a stored format."""

    failed: Sequence[FailedRow] = ()
    partial: bool = False
    """Whether any row was made from results that lacked something."""
    left_out: dict[str, list[str]] = {}
    """The names of what was left out on purpose, by the reason."""


class InputRows(list[Any]):
    """The rows that can be used. A run that is given them accounts for the others."""

    def __init__(self, rows: Iterable[Any], omissions: Omissions) -> None:
        super().__init__(rows)
        self.omissions = omissions


def omissions_of(input: Any) -> Omissions:
    return input.omissions if isinstance(input, InputRows) else Omissions()


def in_place(rows: Iterable[Any], failed: Iterable[FailedRow]) -> list[Any]:
    """The rows, with each failed one at its index."""
    merged, rest = list[Any](), iter(rows)
    for row in failed:
        merged += (each for _, each in zip(range(row.index - len(merged)), rest, strict=False))
        merged.append(row)
    return [*merged, *rest]

"""An input that knows what it lacks, such as a folder's rows without its unreadable files."""

from collections.abc import Iterable, Sequence
from functools import reduce
from itertools import islice
from operator import iadd
from typing import Any, Self

from msgspec import Struct
from msgspec.structs import replace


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
    single_pages: Sequence[str] = ()
    """The digests of lone documents of one page, whose text has no page break to show that."""


class InputText(str):
    """A lone document's text. A run that is given it accounts for the pages that it lacks."""

    omissions = Omissions()


class InputRows(list[Any]):
    """The rows that can be used. A run that is given them accounts for the others."""

    def __init__(self, rows: Iterable[Any], omissions: Omissions) -> None:
        super().__init__(rows)
        self.omissions = omissions

    def __add__(self, other: list[Any]) -> "InputRows":
        joined = InputRows(self, self.omissions)
        joined += other
        return joined

    def __iadd__(self, other: Iterable[Any]) -> Self:
        own, more = self.omissions, omissions_of(other)
        moved = (replace(r, index=r.index + len(self) + len(own.failed)) for r in more.failed)
        left_out = {
            reason: own.left_out.get(reason, []) + more.left_out.get(reason, [])
            for reason in own.left_out | more.left_out
        }
        failed, single_pages = [*own.failed, *moved], (*own.single_pages, *more.single_pages)
        self.omissions = Omissions(failed, own.partial or more.partial, left_out, single_pages)
        self.extend(other)
        return self


def with_omissions(value: str | Iterable[Any], omissions: Omissions) -> InputText | InputRows:
    if not isinstance(value, str):
        return InputRows(value, omissions)
    text = InputText(value)
    text.omissions = omissions
    return text


def omissions_of(input: Any) -> Omissions:
    """An object lacks what its fields do. Their failed rows stay apart, so no map has them."""
    if isinstance(input, InputRows | InputText):
        return input.omissions
    fields = input.values() if isinstance(input, dict) else ()
    parts = [
        InputRows((each,), each.omissions) if isinstance(each, InputText) else each
        for each in fields
        if isinstance(each, InputRows | InputText)
    ]
    return reduce(iadd, parts, InputRows((), Omissions())).omissions


def in_place(rows: Iterable[Any], failed: Iterable[FailedRow]) -> list[Any]:
    """The rows, with each failed one at its index."""
    merged, rest = list[Any](), iter(rows)
    for row in failed:
        merged += islice(rest, max(0, row.index - len(merged)))
        merged.append(row)
    return [*merged, *rest]

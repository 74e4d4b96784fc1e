"""What a specialist is asked, in the parts that a model's client may treat differently."""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

from fanfold.handles import Pages


class Place(NamedTuple):
    """Where an item stands. Only items of one map may share a request."""

    map: str
    """It names the task within one epoch of one run."""
    at_once: int
    """How many requests the map may have in flight."""
    is_last: bool


@dataclass(frozen=True, slots=True)
class Prompt:
    own: str
    shared: str = ""
    """The leading words, which every call of the same task begins with."""
    has_siblings: bool = False
    """Whether other calls of the run begin as this one does."""
    place: Place | None = None
    remarks: int = 0
    """The length of its last words, which are about an earlier answer and cannot be quoted."""
    files: tuple[Pages, ...] = ()
    images: tuple[str, ...] = ()
    """A `data:` URL for each picture of the `files`, once they are rendered."""

    @property
    def given(self) -> str:
        """It differs between any two calls that are shown different things."""
        return "\0".join([self.text, *map(str, self.files)])

    @property
    def text(self) -> str:
        return self.shared + self.own

    @property
    def task(self) -> str:
        return self.shared + self.own[: len(self.own) - self.remarks]

    def with_remarks(self, remarks: str) -> Self:
        return replace(self, own=self.own + remarks, remarks=len(remarks))

    def __add__(self, more: str) -> Self:
        return replace(self, own=self.own + more) if more else self

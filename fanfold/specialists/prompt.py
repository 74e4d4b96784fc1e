"""What a specialist is asked, in the parts that a model's client may treat differently."""

from dataclasses import dataclass, replace
from typing import Self


@dataclass(frozen=True, slots=True)
class Prompt:
    own: str
    shared: str = ""
    """The leading words, which every call of the same task begins with."""

    @property
    def text(self) -> str:
        return self.shared + self.own

    def __add__(self, more: str) -> Self:
        return replace(self, own=self.own + more) if more else self

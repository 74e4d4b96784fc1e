"""What names a node: in a status, a log and a URL it is text, and everywhere else this."""

import re
from dataclasses import dataclass
from typing import Self

_TEXT = re.compile(r"([\w-]+)(?:\.(\d{1,9}))?(?:\[(\d{1,9})\])?", re.ASCII)


@dataclass(frozen=True, slots=True)
class NodeId:
    """`review` is a task, `review[7]` an item, and `digest.2[40]` a chunk at a reduce's level 2."""

    task: str
    index: int | None = None
    level: int | None = None

    @classmethod
    def parse(cls, text: str) -> Self:
        """Any other text is taken for the id of a task, which no plan will have."""
        if not (parts := _TEXT.fullmatch(text)):
            return cls(text)
        task, level, index = parts.groups()
        return cls(task, int(index) if index else None, int(level) if level else None)

    @property
    def stored_under(self) -> str:
        """The `task` of its record, which sets a reduce's levels apart."""
        return self.task if self.level is None else f"{self.task}.{self.level}"

    def __str__(self) -> str:
        return self.stored_under if self.index is None else f"{self.stored_under}[{self.index}]"

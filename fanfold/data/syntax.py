"""What the readers of JSON, YAML and CSV share. Each gives JSON values or the line at fault."""

import math

from fanfold import limits
from fanfold.errors import Problem

Location = tuple[str | int, ...]
"""The keys and indexes that lead to a value."""

TOO_DEEP = f"values are nested more than {limits.DEPTH} deep"
FENCED = "the file starts with a Markdown fence; remove the ``` lines"


class Malformed(Exception):
    def __init__(self, line: int, message: str) -> None:
        super().__init__(message)
        self.line = line

    def problem(self, name: str, text: str) -> Problem:
        """The problem, with a hint if pasting left a fence or an invisible space behind."""
        near = "\n".join(text.split("\n", self.line)[max(self.line - 2, 0) : self.line])
        message = str(self)
        if is_fenced(text):
            message = FENCED
        elif "\xa0" in near:
            message += " (there is a no-break space on this line or the one before; retype it)"
        return Problem("file_malformed", f"{name}:{self.line}", message)


def is_fenced(text: str) -> bool:
    return text.lstrip().startswith("```")


def finite(number: str) -> float:
    if not math.isfinite(value := float(number)):
        raise ValueError(f"{number[:40]} is not a finite number; write null, or quote it")
    return value


def integer(number: str) -> int:
    if len(number) > 308:
        raise ValueError("this number is too long; quote it")
    return int(number)


def repeated(key: str) -> ValueError:
    return ValueError(f"the key {key[:80]!r} appears twice; keep one")

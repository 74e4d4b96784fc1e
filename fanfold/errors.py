"""Errors, named by whose problem they are: the author's, the caller's, or the run's."""

import os
from bisect import bisect
from collections.abc import Iterable
from dataclasses import dataclass
from difflib import get_close_matches
from pathlib import Path
from traceback import walk_tb
from typing import Self

from fanfold.codes import Code, Severity, ToolCode


class FanfoldError(Exception):
    """Its message is safe to show to a user or a model."""


@dataclass(frozen=True, slots=True)
class Problem:
    """One mistake in an app, a plan or an input. The message includes the way out."""

    code: str
    path: str
    """Where: `tasks[2].agent` in a plan, `main.agent.md:4: timeout` in a file."""
    message: str

    def __str__(self) -> str:
        return f"{self.path}: {self.message} [{self.code}]"


class Invalid(FanfoldError):
    """An app, plan or input was refused, and nothing ran."""

    def __init__(self, *problems: Problem) -> None:
        super().__init__("\n".join(map(str, problems)))
        self.problems = problems


class NotFound(FanfoldError):
    """No such run, node or request, or it belongs to someone else."""


class Conflict(FanfoldError):
    """The run's state does not allow what was asked."""


class Stopping(FanfoldError):
    """The process was told to stop before the work ended. It can be asked for again."""


class StoreError(FanfoldError):
    """The store cannot be read or written. What it already holds is intact."""


class Failure(FanfoldError):
    """An attempt failed. The message is ours: a provider's or a tool's text goes to the logs."""

    needed: float | None = None
    """The tokens or dollars that a budget lacked the room for."""
    raised: str = ""
    """The class of the exception behind it, and the line of the app that it came from."""

    def __init__(
        self, code: Code | ToolCode, message: str, severity: Severity | None = None
    ) -> None:
        """Without a `severity`, it has its code's."""
        super().__init__(message)
        self.code = code
        self.severity = severity or (code.severity if isinstance(code, Code) else "terminal")

    def due_to(self, error: BaseException) -> Self:
        """Note what tells one unexpected error from another. Its text may be private."""
        self.raised = f"{type(error).__name__[:100]}{_place_in_app(error)}"
        return self


def _place_in_app(error: BaseException) -> str:
    """The innermost line that is not Python's, a library's or ours."""
    others, place = {Path(os.__file__).parent, Path(__file__).parent}, ""
    for frame, line in walk_tb(error.__traceback__):
        file = Path(frame.f_code.co_filename)
        is_installed = "site-packages" in file.parts or "dist-packages" in file.parts
        if file.suffix == ".py" and not is_installed and others.isdisjoint(file.parents):
            place = f" at {file.name}:{line}"
    return place


def suggest(wrong: str, choices: Iterable[str]) -> str:
    """The way out of a wrong name: the nearest spelling, else what there is to choose from."""
    names = sorted(choices)
    # Comparing is slow, so of very many names only those that sort nearby are tried.
    at = bisect(names, wrong)
    if nearest := get_close_matches(wrong[:100], names[max(0, at - 100) : at + 100], n=1):
        return f"did you mean {nearest[0]!r}?"
    shown = ", ".join(names[:20]) + (", ..." if len(names) > 20 else "")
    return f"available: {shown or 'none'}"

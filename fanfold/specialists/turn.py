"""One agent's work on one message: its clock, its account, and what its tools did."""

import asyncio
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

from fanfold.errors import Failure
from fanfold.usage import Usage

Event = dict[str, Any]


class Clock:
    """A timeout that stands still while a provider makes us wait. It stops its caller's too."""

    def __init__(self, timeout: asyncio.Timeout, caller: "Clock | None" = None) -> None:
        self._timeout = timeout
        self._caller = caller
        self._waits = 0
        self._left = 0.0

    @contextmanager
    def stopped(self) -> Iterator[None]:
        self._count(+1)
        try:
            yield
        finally:
            self._count(-1)

    def _count(self, change: int) -> None:
        if self._caller:
            self._caller._count(change)
        self._waits += change
        if self._timeout.expired():
            return
        now, deadline = asyncio.get_running_loop().time(), self._timeout.when()
        if deadline is not None:
            self._left = deadline - now
        # A delegate that was cancelled may unwind after its caller's block has ended.
        with suppress(RuntimeError):
            self._timeout.reschedule(None if self._waits else now + self._left)


@dataclass(slots=True)
class Turn:
    usage: Usage
    requester: str
    """Who is asking, such as a run or a chat session. Requesters take turns at a model."""
    clock: Clock
    on_event: Callable[[Event], None] | None = None
    rounds: int = 0
    """Replies received from the model."""
    tool_calls: list[Event] = field(default_factory=list)
    failed_tools: dict[str, tuple[set[int], Failure]] = field(default_factory=dict)
    """Tools that failed and have not worked since: in which rounds, and how."""

    def emit(self, event: Event) -> None:
        if self.on_event:
            self.on_event(event)


current_turn: ContextVar[Turn] = ContextVar("current_turn")
"""Carries the turn through the framework, to the model requests and tool calls that it makes."""

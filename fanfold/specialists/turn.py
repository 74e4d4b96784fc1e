"""One agent's work on one message: its clock, its account, and what its tools did."""

import asyncio
import math
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import (
    AbstractAsyncContextManager,
    AsyncExitStack,
    asynccontextmanager,
    contextmanager,
)
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol, Self

from fanfold.errors import Failure, FanfoldError
from fanfold.specialists.call_keys import CallKeys
from fanfold.transcripts import Transcript
from fanfold.usage import Usage
from fanfold.waits import Cause, Wait

Event = dict[str, Any]


class Clock:
    """A timeout that counts only the time in which the work could go on.

    It counts in small steps instead of keeping a deadline. A process that was paused loses one
    step, and then reads the replies that arrived meanwhile.
    """

    def __init__(self, seconds: float, caller: "Clock | None" = None) -> None:
        self.left = seconds
        self.on_step: Callable[[], None] | None = None
        """Called after each step, when there is still time to add to `left`."""
        self._step = min(1.0, seconds / 20)
        self._caller = caller
        self._stops = 0
        self._timeout = asyncio.timeout(None)

    async def __aenter__(self) -> Self:
        await self._timeout.__aenter__()
        self._timer = asyncio.get_running_loop().call_later(self._step, self._count)
        return self

    async def __aexit__(self, *exception: Any) -> None:
        self._timer.cancel()
        del self._timer  # Its context holds the turn, and such a cycle waits for the collector.
        await self._timeout.__aexit__(*exception)

    def expired(self) -> bool:
        return self._timeout.expired()

    @contextmanager
    def stopped(self) -> Iterator[None]:
        """Stop this clock, and that of the agent who delegated to this one."""
        clocks = [self, self._caller] if self._caller else [self]
        for clock in clocks:
            clock._stops += 1
        try:
            yield
        finally:
            for clock in clocks:
                clock._stops -= 1

    def _count(self) -> None:
        if not self._stops:
            self.left -= self._step
        if self.on_step:
            self.on_step()
        if self.left > 0:
            self._timer = asyncio.get_running_loop().call_later(self._step, self._count)
        else:
            self._timeout.reschedule(0)


class Quote(NamedTuple):
    """A request that is about to be sent, as a budget sees it."""

    size: int
    """Bytes that the model reads."""
    cap: int | None
    """The most tokens that it may write, if its agent or its API says."""
    least: int
    """The fewest tokens that a budget may allow it to write."""
    prices: Callable[[], tuple[float, float]]
    """The most dollars for a token that it reads, and for one that it writes. May raise Failure."""
    is_own_cap: bool = False
    """Whether `cap` is the agent's."""


class Supervisor(Protocol):
    """The node that a turn works for. It has a say in each request and each tool call."""

    @property
    def defer_at(self) -> float | None:
        """The loop's time after which the node would rather start again than wait any longer."""

    @property
    def wants_economy(self) -> bool: ...

    @property
    def is_trial(self) -> bool: ...

    @property
    def transcript(self) -> Transcript: ...

    def fork(self) -> Self:
        """One for another turn on the same node's behalf, with a reservation of its own."""

    def close(self) -> None: ...

    def check_may_act(self, tool: str) -> None:
        """Raise Failure if the run may call only what is read-only."""

    async def reserve(self, quote: Quote) -> int:
        """Set the run's budgets aside for a request, and return the tokens that its reply may have.

        Raises Failure if too little is left.
        """

    def settle(self, usage: Usage) -> None: ...
    def calling_tool(self) -> AbstractAsyncContextManager[None]: ...


class StoredReply(Protocol):
    @property
    def message(self) -> bytes: ...
    @property
    def usage(self) -> Usage: ...
    @property
    def bought(self) -> float: ...


class Replies(Protocol):
    """The stored replies that a turn may reuse."""

    async def find(self, request: bytes) -> StoredReply | None:
        """A reply to the same request. What it saves is added to the turn's usage."""

    def save(self, message: bytes, usage: Usage) -> None:
        """Store the reply to the request for which `find` has just found none."""


class StillThrottled(FanfoldError):
    """The turn has bought nothing yet, and gave up its wait for a rate limit."""


@dataclass(slots=True)
class ToolFailure:
    failure: Failure
    mistake: bool
    """Whether the model's call was at fault, and not the tool."""
    rounds: set[int]


@dataclass(slots=True)
class Turn:
    usage: Usage
    requester: str
    """Who is asking, such as a run or a chat session. Requesters take turns at a model."""
    clock: Clock
    on_event: Callable[[Event], None] | None = None
    supervisor: Supervisor | None = None
    replies: Replies | None = None
    in_run: bool = False
    """A run waits for an outage to end. In a chat, a person would rather hear of it."""
    may_resend: bool = False
    """Whether a request that is unanswered when the time runs out is sent once more."""
    rounds: int = 0
    """Replies received from the model."""
    reasoning_tokens: int = 0
    """The thinking in those replies, whether they were bought or reused."""
    least_cap: int = 0
    """A budget's cap has cut a reply off, so the next must be at least this."""
    refused_cap: float = math.inf
    """The model's window has no room for a reply this long."""
    tool_calls: list[Event] = field(default_factory=list)
    failed_calls: dict[tuple[str, str], ToolFailure] = field(default_factory=dict)
    """The calls that failed and have not worked since, by tool and arguments."""
    call_keys: CallKeys = field(default_factory=CallKeys)

    def emit(self, event: Event) -> None:
        if self.on_event:
            self.on_event(event)

    def say(self, words: str) -> None:
        self.emit({"type": "delta", "content": words})

    def pay(self, usage: Usage) -> None:
        self.usage.add(usage)
        if self.supervisor:
            self.supervisor.settle(usage)

    def check_may_act(self, tool: str) -> None:
        if self.supervisor:
            self.supervisor.check_may_act(tool)

    @contextmanager
    def waiting(self, cause: Cause) -> Iterator[None]:
        """Wrap what holds a request back in this. The clock stops, and the log names the cause."""
        with self.clock.stopped(), Wait(cause):
            yield

    @asynccontextmanager
    async def throttled(self, cause: Cause = "rate_limit") -> AsyncIterator[None]:
        """Wrap a wait for a rate limit in this. It may raise StillThrottled."""
        deadline = self.supervisor.defer_at if self.supervisor and not self.rounds else None
        try:
            with self.waiting(cause):
                async with asyncio.timeout_at(deadline):
                    yield
        except TimeoutError:
            raise StillThrottled from None

    @asynccontextmanager
    async def calling_tool(self) -> AsyncIterator[None]:
        async with AsyncExitStack() as stack:
            if self.supervisor:
                with self.clock.stopped():
                    await stack.enter_async_context(self.supervisor.calling_tool())
            yield


current_turn: ContextVar[Turn] = ContextVar("current_turn")
"""Carries the turn through the framework, to the model requests and tool calls that it makes."""

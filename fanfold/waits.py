"""Logs what holds a node back. Begin a wait only once the node cannot go on, as it sets a timer.

A wait is logged as `wait_ended`, and a long one also as `wait_began` while it lasts. Each entry has
the `cause` and the `seconds` so far.
"""

import asyncio
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from contextlib import asynccontextmanager, contextmanager
from contextvars import Context, ContextVar, copy_context
from time import monotonic
from typing import Any, Literal, Self

from fanfold.logs import log

Cause = Literal[
    "provider",
    "flex",
    "rate_limit",
    "concurrency",
    "budget",
    "cache",
    "pack",
    "slot",
    "engine",
    "tool",
]

NOTICEABLE = 0.02
LONG = 0.5

_sharers: ContextVar[Sequence[Context]] = ContextVar("sharers", default=())


class Wait:
    """It begins when it is made. A `cause` that is not yet known is asked for later."""

    def __init__(self, cause: Cause | Callable[[], Cause], noticeable: float = NOTICEABLE) -> None:
        self._cause = cause
        self._noticeable = noticeable
        self._nodes = _nodes()
        self._began = monotonic()
        self._timer = asyncio.get_running_loop().call_later(LONG, self._log, "wait_began")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.end()

    def end(self) -> None:
        """Only the first call counts."""
        if not self._timer.cancelled():
            self._timer.cancel()
            if monotonic() - self._began >= self._noticeable:
                self._log("wait_ended")

    def _log(self, event: str) -> None:
        cause = self._cause() if callable(self._cause) else self._cause
        _write(self._nodes, event, cause, monotonic() - self._began)


def lost(cause: Cause, seconds: float) -> None:
    """The request that has just come back was turned away, so its time was a wait too."""
    if seconds >= NOTICEABLE:
        _write(_nodes(), "wait_ended", cause, seconds, in_flight=True)


@asynccontextmanager
async def holding(
    lock: asyncio.Lock | asyncio.Semaphore, cause: Cause | Callable[[], Cause]
) -> AsyncIterator[None]:
    if lock.locked():
        with Wait(cause):
            await lock.acquire()
    else:
        await lock.acquire()
    try:
        yield
    finally:
        lock.release()


@contextmanager
def shared_by(nodes: Sequence[Context]) -> Iterator[None]:
    """Within it, each wait goes to the log of every one of these."""
    token = _sharers.set(nodes)
    try:
        yield
    finally:
        _sharers.reset(token)


def _nodes() -> Sequence[Context]:
    return _sharers.get() or [copy_context()]


def _write(nodes: Sequence[Context], event: str, cause: Cause, seconds: float, **more: Any) -> None:
    for node in nodes:
        node.run(log.info, event, cause=cause, seconds=round(seconds, 3), **more)

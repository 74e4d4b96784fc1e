"""What the tables need of a database, and group commit: many writes share one transaction.

One transaction writes at a time, among all processes. So a write may read, decide and change
with no lock of its own, and a log's `seq` rises in the order in which its entries become visible.
"""

import asyncio
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Sequence
from typing import Any, Protocol, TypeVar

from fanfold.errors import StoreError

T = TypeVar("T")

LINGER = 0.02
"""Seconds that a write which nobody awaits is held, so that it shares a commit with others."""


class Rows(Protocol):
    def fetchall(self) -> list[Any]: ...


class Transaction(Protocol):
    def execute(self, sql: str, parameters: Sequence[Any], /) -> Rows: ...


Write = Callable[[Transaction], Any]


class Database(ABC):
    """It connects at the first use. It belongs to one event loop, except for `later`."""

    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._pending: deque[tuple[Write, asyncio.Future[Any] | None]] = deque()
        self._lingering = False
        self._closed = False
        self._flusher: asyncio.Task[None] | None = None

    @abstractmethod
    async def read(self, sql: str, *parameters: Any) -> list[Any]: ...

    @abstractmethod
    async def _commit(self, writes: list[Write]) -> list[Any]:
        """What each write returned, or the exception that is its caller's alone."""

    @abstractmethod
    def _error(self, cause: Exception) -> StoreError: ...

    @abstractmethod
    async def shrink(self) -> None: ...

    def may_exist(self) -> bool:
        return True

    async def may_have_changed(self) -> bool:
        """False if nothing was committed since the last call."""
        return True

    def write(self, write: Callable[[Transaction], T]) -> "asyncio.Future[T]":
        """`write` may run again after a rollback, and on another thread.

        It is applied even if its caller is canceled.
        """
        done: asyncio.Future[T] = self._loop.create_future()
        self._pending.append((write, done))
        self._flush_now()
        return done

    async def execute(self, sql: str, *parameters: Any) -> None:
        await self.write(_statement(sql, parameters))

    def later(self, sql: str, *parameters: Any) -> None:
        # A tool that outlived its timeout may still log after everything has closed.
        if self._closed:
            return
        self._pending.append((_statement(sql, parameters), None))
        if not self._lingering:
            self._lingering = True
            self._loop.call_soon_threadsafe(self._loop.call_later, LINGER, self._stop_lingering)

    def _stop_lingering(self) -> None:
        self._lingering = False
        self._flush_now()

    def _flush_now(self) -> None:
        if self._pending and not self._closed and (not self._flusher or self._flusher.done()):
            self._flusher = self._loop.create_task(self._flush())

    async def _flush(self) -> None:
        while self._pending:
            batch = [self._pending.popleft() for _ in range(len(self._pending))]
            try:
                results = await self._commit([write for write, _ in batch])
            except Exception as error:
                failure = error if isinstance(error, StoreError) else self._error(error)
                results = [failure] * len(batch)
            for (_, done), result in zip(batch, results, strict=True):
                if done and not done.done():
                    failed = isinstance(result, Exception)
                    (done.set_exception if failed else done.set_result)(result)

    async def close(self) -> None:
        self._flush_now()
        self._closed = True
        if self._flusher:
            await self._flusher


def _statement(sql: str, parameters: Sequence[Any]) -> Write:
    def write(transaction: Transaction) -> None:
        transaction.execute(sql, parameters)

    return write


def apply(write: Write, transaction: Transaction, database_error: type[Exception]) -> Any:
    """A write may raise before it changes anything. The others in its commit still land."""
    try:
        return write(transaction)
    except database_error:
        raise
    except Exception as refusal:
        return refusal

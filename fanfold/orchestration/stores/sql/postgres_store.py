"""The whole store, in PostgreSQL. It reconnects by itself, and applies each write once."""

import asyncio
import secrets
import threading
import time
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any, TypeVar

import psycopg

from fanfold.errors import StoreError
from fanfold.orchestration.stores.protocols import Store
from fanfold.orchestration.stores.sql.database import Database, Write, apply
from fanfold.orchestration.stores.sql.postgres_connection import Cursor, Schema, Transaction
from fanfold.orchestration.stores.sql.tables import store_in

T = TypeVar("T")

POLL = 0.2
RETRY_SECONDS = 60.0
"""Seconds to hold results in memory while the server restarts or fails over."""
SHORTEST_RETRY_SECONDS = 0.5
"""Enough to replace the connections that an outage has left broken."""
READERS = 3

_LANDED = "SELECT 1 FROM commits WHERE writer = ? AND number = ?"
_NOTE_COMMIT = """
    INSERT INTO commits VALUES (?1, ?2, now())
    ON CONFLICT (writer) DO UPDATE SET number = ?2, at = now()
"""
_FORGET_WRITERS = "DELETE FROM commits WHERE at < now() - interval '1 day'"


def open_postgres_store(env: Mapping[str, str]) -> Store:
    """It sends nothing until it is used."""
    return store_in(Postgres(Schema(env)), POLL, shared=True)


class Postgres(Database):
    """Each of its threads has a connection. So a busy event loop never holds the write lock."""

    def __init__(self, schema: Schema) -> None:
        super().__init__()
        self._schema = schema
        self._readers = ThreadPoolExecutor(READERS, "fanfold-read")
        self._writer = ThreadPoolExecutor(1, "fanfold-commit")
        self._cursors: dict[int, Cursor] = {}
        """Each thread's cursor. It is empty until the server has been reached."""
        self._failing_since: dict[ThreadPoolExecutor, float] = {}
        self._name = secrets.token_hex(8)
        self._commits = 0

    async def read(self, sql: str, *parameters: Any) -> list[Any]:
        read = partial(self._schema.read, sql=sql, parameters=parameters)
        try:
            return await self._run(self._readers, read)
        except psycopg.Error as error:
            raise self._error(error) from error

    async def _commit(self, writes: list[Write]) -> list[Any]:
        self._commits += 1
        this, results = (self._name, self._commits), list[Any]()

        def commit(cursor: Cursor) -> list[Any]:
            transaction = Transaction(cursor, self._schema)
            # A connection may be lost after the server has committed, and before it has said so.
            if not (results and transaction.execute(_LANDED, this).fetchall()):
                results[:] = [apply(write, transaction, psycopg.Error) for write in writes]
                transaction.execute(_NOTE_COMMIT, this)
            if self._commits == 1:
                transaction.execute(_FORGET_WRITERS, ())
            transaction.commit()
            return results

        try:
            return await self._run(self._writer, commit)
        except psycopg.Error as error:
            if _may_pass(error):
                raise
            if len(writes) == 1:
                return [self._error(error)]
        # A value that the server refuses must not cost the other writes theirs.
        return [(await self._commit([write]))[0] for write in writes]

    async def _run(self, threads: ThreadPoolExecutor, work: Callable[[Cursor], T]) -> T:
        began, pause = time.monotonic(), 0.005
        while True:
            if self._closed and threads is self._readers:
                raise StoreError(f"{self._schema} has been closed")
            try:
                result = await self._loop.run_in_executor(threads, self._connected, work)
                self._failing_since.pop(threads, None)
                return result
            except psycopg.Error as error:
                # If the server was never reached, a setting is more likely wrong than it is down.
                if not (self._cursors and _may_pass(error)):
                    raise
                # The deadline is for a whole outage, or each step of a shutdown would wait anew.
                since = self._failing_since.setdefault(threads, time.monotonic())
                if time.monotonic() > max(since + RETRY_SECONDS, began + SHORTEST_RETRY_SECONDS):
                    raise
            await asyncio.sleep(pause := min(pause * 2, 0.5))

    def _connected(self, work: Callable[[Cursor], T]) -> T:
        cursor = self._cursors.get(thread := threading.get_ident())
        if not cursor or cursor.connection.closed:
            cursor = self._cursors[thread] = self._schema.connect()
        try:
            return work(cursor)
        except psycopg.Error:
            # That ends its transaction, and the next one finds the new primary after a failover.
            cursor.connection.close()
            raise

    def _error(self, cause: Exception) -> StoreError:
        said = " ".join(str(cause).partition("\n")[0].split())
        return StoreError(f"cannot use {self._schema}: {said}; check FANFOLD_STORE and the server")

    async def shrink(self) -> None:
        """The server's autovacuum makes the space of deleted rows free for new ones."""

    async def close(self) -> None:
        await super().close()
        for threads in (self._readers, self._writer):
            await asyncio.to_thread(threads.shutdown)
        for cursor in self._cursors.values():
            cursor.connection.close()


def _may_pass(error: psycopg.Error) -> bool:
    """Whether the connection or the server's state is at fault, and not what was sent."""
    errors = psycopg.errors
    passing = errors.ReadOnlySqlTransaction, errors.IdleInTransactionSessionTimeout
    return isinstance(error, (psycopg.OperationalError, *passing)) and not isinstance(
        error, errors.ProgramLimitExceeded
    )

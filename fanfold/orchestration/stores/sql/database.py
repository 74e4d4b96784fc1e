"""SQLite with group commit: many writes share one fsync, and each returns once it is on disk."""

import asyncio
import sqlite3
import time
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

from fanfold.errors import StoreError
from fanfold.orchestration.stores.sql.migrations import MIGRATIONS

T = TypeVar("T")
Write = Callable[[sqlite3.Connection], Any]

PATIENCE = 15.0
"""Seconds to hold results in memory while the file is locked or the disk is full."""
LINGER = 0.02
"""Seconds that a write which nobody awaits is held, so that it shares a commit with others."""
SHRINK_PAGES = 5_000


class Database:
    """The file is opened at the first use. It belongs to one event loop, except for `later`."""

    def __init__(self, home: Path) -> None:
        self.path = home / "fanfold.db"
        self._loop = asyncio.get_running_loop()
        self._reader: sqlite3.Connection | None = None
        self._pending: deque[tuple[Write, asyncio.Future[Any] | None]] = deque()
        self._lingering = False
        self._closed = False
        self._flusher: asyncio.Task[None] | None = None

    def open(self) -> sqlite3.Connection:
        """The connection for reading, to a file that exists and has today's format."""
        if not self._reader:
            try:
                self.path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
                # Closing any handle on an open file would drop this process's SQLite locks.
                if not self.path.exists():
                    self.path.touch(mode=0o600)
                self._migrate(reader := self._connect())
            except (OSError, sqlite3.Error) as error:
                raise self._error(error) from error
            self._reader = reader
        return self._reader

    def _connect(self) -> sqlite3.Connection:
        return sqlite3.connect(
            self.path, timeout=PATIENCE, isolation_level=None, check_same_thread=False
        )

    def _migrate(self, connection: sqlite3.Connection) -> None:
        def version() -> int:
            found: int = connection.execute("PRAGMA user_version").fetchone()[0]
            if found > len(MIGRATIONS):
                raise StoreError(
                    f"{self.path} has format version {found}, and this Fanfold reads up to "
                    f"{len(MIGRATIONS)}; upgrade Fanfold"
                )
            return found

        # A backup made by `VACUUM INTO` has the version, but not the mode.
        mode = connection.execute("PRAGMA journal_mode").fetchone()[0]
        if version() == len(MIGRATIONS) and mode == "wal":
            return
        from filelock import FileLock

        # SQLite refuses, rather than waits, when two processes switch a new file to WAL at once.
        with FileLock(self.path.with_suffix(".lock"), timeout=PATIENCE, mode=0o600):
            connection.execute("PRAGMA auto_vacuum = INCREMENTAL")
            connection.execute("PRAGMA journal_mode = WAL")
            with connection:
                connection.execute("BEGIN IMMEDIATE")
                for migration in MIGRATIONS[version() :]:
                    for statement in migration:
                        connection.execute(statement)
                connection.execute(f"PRAGMA user_version = {len(MIGRATIONS)}")

    @cached_property
    def _writer(self) -> sqlite3.Connection:
        writer = self._connect()
        writer.execute("PRAGMA synchronous = FULL")
        # Deleted text is zeroed within its page. `shrink` drops the pages that become empty.
        writer.execute("PRAGMA secure_delete = FAST")
        # From here on, waiting for a lock is done without blocking the event loop.
        writer.execute("PRAGMA busy_timeout = 0")
        return writer

    @cached_property
    def _syncer(self) -> ThreadPoolExecutor:
        return ThreadPoolExecutor(1, "fanfold-commit")

    def _error(self, cause: Exception) -> StoreError:
        remedies = {
            "SQLITE_FULL": "free some space, then continue the run",
            "SQLITE_BUSY": "close the program that holds it",
            "SQLITE_CORRUPT": "restore it from a backup, or move it aside to start afresh",
            "SQLITE_NOTADB": "restore it from a backup, or move it aside to start afresh",
        }
        name = getattr(cause, "sqlite_errorname", "")
        remedy = remedies.get(name, "check the disk and the folder's permissions")
        return StoreError(f"cannot use the store {self.path}: {cause}; {remedy}")

    def read(self, sql: str, *parameters: Any) -> list[Any]:
        """It runs on the caller's thread: an indexed read is quicker than a hop to another."""
        try:
            return self.open().execute(sql, parameters).fetchall()
        except sqlite3.Error as error:
            raise self._error(error) from error

    def write(self, write: Callable[[sqlite3.Connection], T]) -> "asyncio.Future[T]":
        """`write` may run again after a rollback. It is applied even if its caller is canceled."""
        self.open()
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
                results = [self._error(error)] * len(batch)
            for (_, done), result in zip(batch, results, strict=True):
                if done and not done.done():
                    failed = isinstance(result, Exception)
                    (done.set_exception if failed else done.set_result)(result)

    async def _commit(self, writes: list[Write]) -> list[Any]:
        deadline, pause = time.monotonic() + PATIENCE, 0.001
        while True:
            try:
                self._writer.execute("BEGIN IMMEDIATE")
                # Only the fsync goes to a thread. There, each statement would first have to wait
                # for this thread to give up the GIL.
                results = [_attempt(write, self._writer) for write in writes]
                await self._loop.run_in_executor(self._syncer, self._writer.commit)
                return results
            except Exception as error:
                self._writer.rollback()
                if not isinstance(error, sqlite3.OperationalError) or time.monotonic() > deadline:
                    raise
            await asyncio.sleep(pause := min(pause * 2, 0.1))

    async def shrink(self) -> None:
        if self._reader and self.read("PRAGMA freelist_count")[0][0]:
            try:
                await asyncio.to_thread(self._shrink)
            except sqlite3.Error as error:
                raise self._error(error) from error

    def _shrink(self) -> None:
        with closing(self._connect()) as connection:
            if not connection.execute("PRAGMA auto_vacuum").fetchone()[0]:
                # A file of format version 1 must be rewritten once before it can shrink in steps.
                connection.executescript("PRAGMA auto_vacuum = INCREMENTAL; VACUUM")
            while connection.execute("PRAGMA freelist_count").fetchone()[0]:
                connection.executescript(f"PRAGMA incremental_vacuum({SHRINK_PAGES})")
                time.sleep(LINGER)  # Other writers get their turn.
            connection.execute("PRAGMA wal_checkpoint(TRUNCATE)")

    async def close(self) -> None:
        self._flush_now()
        self._closed = True
        if self._flusher:
            await self._flusher
            self._syncer.shutdown()
            self._writer.close()
        if self._reader:
            self._reader.close()


def _statement(sql: str, parameters: Sequence[Any]) -> Write:
    return lambda connection: connection.execute(sql, parameters).rowcount


def _attempt(write: Write, connection: sqlite3.Connection) -> Any:
    """A write may raise before it changes anything. The others in its commit still land."""
    try:
        return write(connection)
    except sqlite3.Error:
        raise
    except Exception as refusal:
        return refusal

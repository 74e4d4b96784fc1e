"""The whole store, in one SQLite file. A write returns once it is on disk."""

import asyncio
import sqlite3
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import cached_property
from pathlib import Path
from typing import Any

from fanfold.errors import StoreError
from fanfold.orchestration.stores.protocols import Store
from fanfold.orchestration.stores.sql.database import LINGER, Database, Write, apply
from fanfold.orchestration.stores.sql.migrations import MIGRATIONS, statements_after
from fanfold.orchestration.stores.sql.tables import store_in

POLL = 0.1
RETRY_SECONDS = 15.0
"""Seconds to hold results in memory while the file is locked or the disk is full."""
SHRINK_PAGES = 5_000


def open_sqlite_store(home: Path) -> Store:
    database = Sqlite(home)
    database.open()
    return store_in(database, POLL, shared=False)


class Sqlite(Database):
    def __init__(self, home: Path) -> None:
        super().__init__()
        self.path = home / "fanfold.db"
        self._reader: sqlite3.Connection | None = None
        self._commits_seen: object = None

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
            self.path, timeout=RETRY_SECONDS, isolation_level=None, check_same_thread=False
        )

    def _migrate(self, connection: sqlite3.Connection) -> None:
        def missing() -> list[str]:
            return statements_after(
                connection.execute("PRAGMA user_version").fetchone()[0], self.path
            )

        # A backup made by `VACUUM INTO` has the version, but not the mode.
        mode = connection.execute("PRAGMA journal_mode").fetchone()[0]
        if not missing() and mode == "wal":
            return
        from filelock import FileLock

        # SQLite refuses, rather than waits, when two processes switch a new file to WAL at once.
        with FileLock(self.path.with_suffix(".lock"), timeout=RETRY_SECONDS, mode=0o600):
            connection.execute("PRAGMA auto_vacuum = INCREMENTAL")
            connection.execute("PRAGMA journal_mode = WAL")
            with connection:
                connection.execute("BEGIN IMMEDIATE")
                for statement in missing():
                    connection.execute(statement)
                connection.execute(f"PRAGMA user_version = {len(MIGRATIONS)}")

    @cached_property
    def _writer(self) -> sqlite3.Connection:
        self.open()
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

    async def read(self, sql: str, *parameters: Any) -> list[Any]:
        """It runs on the caller's thread: an indexed read is quicker than a hop to another."""
        try:
            return self.open().execute(sql, parameters).fetchall()
        except sqlite3.Error as error:
            raise self._error(error) from error

    def may_exist(self) -> bool:
        return self.path.exists()

    async def may_have_changed(self) -> bool:
        before, self._commits_seen = self._commits_seen, await self.read("PRAGMA data_version")
        return before != self._commits_seen

    async def _commit(self, writes: list[Write]) -> list[Any]:
        writer, deadline, pause = self._writer, time.monotonic() + RETRY_SECONDS, 0.001
        while True:
            try:
                writer.execute("BEGIN IMMEDIATE")
                # Only the fsync goes to a thread. There, each statement would first have to wait
                # for this thread to give up the GIL.
                results = [apply(write, writer, sqlite3.Error) for write in writes]
                await self._loop.run_in_executor(self._syncer, writer.commit)
                return results
            except Exception as error:
                writer.rollback()
                if not isinstance(error, sqlite3.OperationalError) or time.monotonic() > deadline:
                    raise
            await asyncio.sleep(pause := min(pause * 2, 0.1))

    async def shrink(self) -> None:
        if self._reader and (await self.read("PRAGMA freelist_count"))[0][0]:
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
        await super().close()
        if "_writer" in vars(self):
            self._syncer.shutdown()
            self._writer.close()
        if self._reader:
            self._reader.close()

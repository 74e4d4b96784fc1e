"""Queues in the app's SQLite file. Any process may send; the folder's one server receives."""

import sqlite3
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any
from uuid import uuid4

from fanfold import limits
from fanfold.errors import NotFound
from fanfold.orchestration.progress import timestamp
from fanfold.orchestration.stores.sql.database import Database
from fanfold.orchestration.stores.sql.run_tables import SqliteStore
from fanfold.service import backend
from fanfold.service.queues.queue import Held
from fanfold.service.runs import Runs
from fanfold.values import admit_bytes, decode, encode

LISTED = 1_000
BODY_SHOWN = 1_000

_DUE = "SELECT id FROM queued WHERE queue = ? AND fault IS NULL AND due <= ? ORDER BY due LIMIT ?"


@asynccontextmanager
async def local_database(runs: Runs) -> AsyncIterator[Database]:
    """The store's own where it has one: a second writer would starve beside a busy first."""
    if isinstance(runs.store, SqliteStore):
        yield runs.store.database
        return
    store = SqliteStore(backend.home(runs.root, runs.env))
    try:
        yield store.database
    finally:
        await store.close()


class EmbeddedQueue:
    lease = 60.0
    poll = 0.05
    where = "embedded"

    def __init__(self, database: Database, name: str) -> None:
        self.name = name
        self._database = database

    async def send(self, body: bytes) -> str:
        admit_bytes(body, "message", limits.MESSAGE_BYTES)
        id = str(uuid4())
        await self._database.write(lambda connection: self.insert(connection, id, body))
        return id

    def insert(self, connection: sqlite3.Connection, id: str, body: bytes) -> None:
        sql = "INSERT OR IGNORE INTO queued VALUES (?1, ?2, ?3, ?3, 0, NULL, ?4)"
        connection.execute(sql, (id, self.name, time.time(), body))

    def is_empty(self) -> bool:
        sql = "SELECT 1 FROM queued WHERE queue = ? AND fault IS NULL LIMIT 1"
        return not self._database.read(sql, self.name)

    async def receive(self, most: int) -> list[Held]:
        now = time.time()
        if not self._database.read(_DUE, self.name, now, most):  # Looking costs no write.
            return []
        sql = f"""
            UPDATE queued SET due = ?, deliveries = deliveries + 1 WHERE id IN ({_DUE})
            RETURNING id, body, deliveries, sent
        """
        given = (now + self.lease, self.name, now, most)
        rows = await self._database.write(lambda each: each.execute(sql, given).fetchall())
        return sorted((Held(*row) for row in rows), key=lambda message: message.sent)

    async def postpone(self, message: Held, delay: float) -> None:
        sql = "UPDATE queued SET due = ? WHERE id = ?"
        await self._database.execute(sql, time.time() + delay, message.id)

    async def acknowledge(self, message: Held) -> None:
        await forget(self._database, message.id)

    async def set_aside(self, message: Held, code: str, reason: str) -> None:
        fault = encode({"error_code": code, "error": reason})
        row = (message.id, self.name, message.sent, message.count, fault, message.body)
        await self._database.execute("REPLACE INTO queued VALUES (?, ?, ?, 0, ?, ?, ?)", *row)

    async def aclose(self) -> None:
        pass


async def release_all(database: Database) -> None:
    """For a server that has the folder's lock: whoever held a message before it is gone."""
    await database.execute("UPDATE queued SET due = sent WHERE due > sent AND fault IS NULL")


async def forget(database: Database, id: str) -> None:
    await database.execute("DELETE FROM queued WHERE id = ?", id)


def list_aside(database: Database) -> list[dict[str, Any]]:
    sql = """
        SELECT id, queue, sent, deliveries, fault, substr(body, 1, ?) FROM queued
        WHERE fault IS NOT NULL ORDER BY sent DESC LIMIT ?
    """
    return [
        {"id": id, "queue": queue, "insertion_time": timestamp(sent), "dequeue_count": count}
        | decode(fault)
        | {"body": (body or b"").decode(errors="replace")}
        for id, queue, sent, count, fault, body in database.read(sql, BODY_SHOWN, LISTED)
    ]


def read_aside(database: Database, id: str) -> tuple[str, bytes]:
    """Its queue and its whole body."""
    rows = database.read("SELECT queue, body FROM queued WHERE id = ? AND fault IS NOT NULL", id)
    if not rows:
        raise NotFound(f"no message that was set aside has the id {id[:100]!r}")
    return rows[0][0], rows[0][1]

"""Queues and timers. Any process may send a message; the folder's one server receives."""

import sqlite3
import time
from dataclasses import dataclass
from typing import Any
from uuid import uuid4

from fanfold import limits
from fanfold.orchestration.stores.protocols import Held, SetAside
from fanfold.orchestration.stores.sql.database import Database
from fanfold.values import admit_bytes, decode, encode

_SEND = "INSERT INTO queued VALUES (?1, ?2, ?3, ?3, 0, NULL, ?4)"
_DELETE = "DELETE FROM queued WHERE id = ?"
_DUE = "SELECT id FROM queued WHERE queue = ? AND fault IS NULL AND due <= ? ORDER BY due LIMIT ?"
_RECORD_TIME = "REPLACE INTO timers VALUES (?, ?, ?)"


class SqlQueue:
    lease = 60.0
    poll = 0.05
    where = "embedded"

    def __init__(self, database: Database, name: str) -> None:
        self.database = database
        self.name = name

    async def send(self, body: bytes) -> str:
        admit_bytes(body, "message", limits.MESSAGE_BYTES)
        await self.database.execute(_SEND, id := str(uuid4()), self.name, time.time(), body)
        return id

    async def receive(self, most: int) -> list[Held]:
        now = time.time()
        # An idle server looks many times a second, and a read needs no commit.
        if not self.database.read(_DUE, self.name, now, most):
            return []
        sql = f"""
            UPDATE queued SET due = ?, deliveries = deliveries + 1 WHERE id IN ({_DUE})
            RETURNING id, body, deliveries, sent
        """
        given = (now + self.lease, self.name, now, most)
        rows = await self.database.write(lambda each: each.execute(sql, given).fetchall())
        return sorted((Held(*row) for row in rows), key=lambda message: message.sent)

    async def postpone(self, message: Held, delay: float) -> None:
        sql = "UPDATE queued SET due = ? WHERE id = ?"
        await self.database.execute(sql, time.time() + delay, message.id)

    async def acknowledge(self, message: Held) -> None:
        await self.database.execute(_DELETE, message.id)

    async def set_aside(self, message: Held, code: str, reason: str) -> None:
        fault = encode({"error_code": code, "error": reason})
        row = (message.id, self.name, message.sent, message.count, fault, message.body)
        await self.database.execute("REPLACE INTO queued VALUES (?, ?, ?, 0, ?, ?, ?)", *row)

    async def aclose(self) -> None:
        """The database belongs to the store, which closes it."""


@dataclass
class SqlQueues:
    database: Database

    def open(self, name: str) -> SqlQueue:
        return SqlQueue(self.database, name)

    async def release_all(self) -> None:
        sql = "UPDATE queued SET due = sent WHERE due > sent AND fault IS NULL"
        await self.database.execute(sql)

    async def list_set_aside(self, limit: int, body_bytes: int) -> list[SetAside]:
        # Looking at a store in Azure must not create this file beside the app.
        if not self.database.path.exists():
            return []
        sql = """
            SELECT queue, fault, id, substr(body, 1, ?), deliveries, sent FROM queued
            WHERE fault IS NOT NULL ORDER BY sent DESC LIMIT ?
        """
        return [_set_aside(row) for row in self.database.read(sql, body_bytes, limit)]

    async def get_set_aside(self, id: str) -> SetAside | None:
        sql = """
            SELECT queue, fault, id, body, deliveries, sent FROM queued
            WHERE fault IS NOT NULL AND id = ?
        """
        return next(map(_set_aside, self.database.read(sql, id)), None)

    async def delete(self, id: str) -> None:
        await self.database.execute(_DELETE, id)


def _set_aside(row: tuple[Any, ...]) -> SetAside:
    queue, fault, id, body, deliveries, sent = row
    why = decode(fault)
    return SetAside(queue, Held(id, body or b"", deliveries, sent), why["error_code"], why["error"])


@dataclass
class SqlTimers:
    database: Database

    async def last(self, name: str, schedule: str) -> float | None:
        sql = "SELECT last FROM timers WHERE name = ? AND schedule = ?"
        rows = self.database.read(sql, name, schedule)
        return rows[0][0] if rows else None

    async def begin(self, name: str, schedule: str, at: float) -> None:
        await self.database.execute(_RECORD_TIME, name, schedule, at)

    async def tick(self, name: str, schedule: str, at: float, body: bytes) -> bool:
        def tick(connection: sqlite3.Connection) -> None:
            connection.execute(_RECORD_TIME, (name, schedule, at))
            connection.execute(_SEND, (str(uuid4()), name, at, body))

        if self.database.read("SELECT 1 FROM queued WHERE queue = ? AND fault IS NULL", name):
            return False
        await self.database.write(tick)
        return True

"""Queues and timers. Any process may send a message, and servers receive them."""

import math
import time
from dataclasses import dataclass
from typing import Any
from uuid import uuid4

from fanfold import limits
from fanfold.orchestration.stores.protocols import Held, SetAside
from fanfold.orchestration.stores.sql.database import Database, Transaction
from fanfold.values import admit_bytes, decode, encode

_SEND = "INSERT INTO queued VALUES (?1, ?2, ?3, ?3, 0, NULL, ?4)"
_DELETE = "DELETE FROM queued WHERE id = ?"
_DUE = "SELECT id FROM queued WHERE queue = ? AND fault IS NULL AND due <= ? ORDER BY due LIMIT ?"
_RECORD_TIME = """
    INSERT INTO timers VALUES (?1, ?2, ?3) ON CONFLICT (name) DO UPDATE SET schedule = ?2, last = ?3
"""
_TICKED = """
    SELECT 1 FROM queued WHERE queue = ?1 AND fault IS NULL
    UNION ALL SELECT 1 FROM timers WHERE name = ?1 AND schedule = ?2 AND last > ?3
"""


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
        if not await self.database.read(_DUE, self.name, now, most):
            return []
        sql = f"""
            UPDATE queued SET due = ?, deliveries = deliveries + 1 WHERE id IN ({_DUE})
            RETURNING id, body, deliveries, sent
        """
        parameters = (now + self.lease, self.name, now, most)
        rows = await self.database.write(lambda each: each.execute(sql, parameters).fetchall())
        return sorted((Held(*row) for row in rows), key=lambda message: message.sent)

    async def postpone(self, message: Held, delay: float) -> None:
        # A server that stalled past its lease must not release what another now holds.
        sql = "UPDATE queued SET due = ? WHERE id = ? AND deliveries = ?"
        await self.database.execute(sql, time.time() + delay, message.id, message.count)

    async def acknowledge(self, message: Held) -> None:
        await self.database.execute(_DELETE, message.id)

    async def set_aside(self, message: Held, code: str, reason: str) -> None:
        fault = encode({"error_code": code, "error": reason})
        row = (message.id, self.name, message.sent, message.count, fault, message.body)
        sql = """
            INSERT INTO queued VALUES (?1, ?2, ?3, 0, ?4, ?5, ?6)
            ON CONFLICT (id) DO UPDATE SET deliveries = ?4, fault = ?5
        """
        await self.database.execute(sql, *row)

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
        if not self.database.may_exist():
            return []
        sql = """
            SELECT queue, fault, id, substr(body, 1, ?), deliveries, sent FROM queued
            WHERE fault IS NOT NULL ORDER BY sent DESC LIMIT ?
        """
        return [_set_aside(row) for row in await self.database.read(sql, body_bytes, limit)]

    async def get_set_aside(self, id: str) -> SetAside | None:
        sql = """
            SELECT queue, fault, id, body, deliveries, sent FROM queued
            WHERE fault IS NOT NULL AND id = ?
        """
        return next(map(_set_aside, await self.database.read(sql, id)), None)

    async def deliveries(self, id: str) -> int | None:
        sql = "SELECT deliveries FROM queued WHERE fault IS NULL AND id = ?"
        rows = await self.database.read(sql, id)
        return rows[0][0] if rows else None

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
        rows = await self.database.read(sql, name, schedule)
        return rows[0][0] if rows else None

    async def begin(self, name: str, schedule: str, at: float) -> None:
        await self.database.execute(_RECORD_TIME, name, schedule, at)

    async def tick(
        self, name: str, schedule: str, at: float, body: bytes, *, last: float = math.inf
    ) -> bool:
        def tick(transaction: Transaction) -> bool:
            if transaction.execute(_TICKED, (name, schedule, last)).fetchall():
                return False
            transaction.execute(_RECORD_TIME, (name, schedule, at))
            transaction.execute(_SEND, (str(uuid4()), name, at, body))
            return True

        # A timer that waits for its last turn asks many times a second, and a read needs no commit.
        if await self.database.read(_TICKED, name, schedule, last):
            return False
        return await self.database.write(tick)

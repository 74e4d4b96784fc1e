"""Chats' messages and attachments."""

import sqlite3
import time
from collections.abc import Sequence
from dataclasses import dataclass

from msgspec.json import Decoder

from fanfold.orchestration.records import Message
from fanfold.orchestration.stores.sql.database import Database
from fanfold.values import encode

_message = Decoder(Message).decode

_CHAT = "agent = ? AND session = ?"


@dataclass
class SqlChats:
    database: Database

    async def add(self, agent: str, session: str, messages: Sequence[Message]) -> None:
        rows = [(agent, session, time.time(), encode(message)) for message in messages]
        sql = "INSERT INTO messages VALUES (NULL, ?, ?, ?, ?)"
        await self.database.write(lambda connection: connection.executemany(sql, rows).rowcount)

    async def last(self, agent: str, session: str, limit: int) -> list[Message]:
        sql = f"SELECT record FROM messages WHERE {_CHAT} ORDER BY seq DESC LIMIT ?"
        rows = self.database.read(sql, agent, session, limit)
        return [_message(record) for (record,) in reversed(rows)]

    async def attach(self, agent: str, session: str, name: str, body: bytes) -> None:
        sql = "INSERT OR REPLACE INTO attachments VALUES (?, ?, ?, ?)"
        await self.database.execute(sql, agent, session, name, body)

    async def attachment(self, agent: str, session: str, name: str) -> bytes | None:
        sql = f"SELECT body FROM attachments WHERE {_CHAT} AND name = ?"
        rows = self.database.read(sql, agent, session, name)
        return rows[0][0] if rows else None

    async def delete(self, before: float) -> None:
        def delete(connection: sqlite3.Connection) -> None:
            sql = "SELECT agent, session FROM messages GROUP BY 1, 2 HAVING max(created) < ?"
            silent = connection.execute(sql, (before,)).fetchall()
            for table in ("messages", "attachments"):
                connection.executemany(f"DELETE FROM {table} WHERE {_CHAT}", silent)

        await self.database.write(delete)

"""Chats' messages and attachments."""

import time
from collections.abc import Sequence
from dataclasses import dataclass

from msgspec.json import Decoder

from fanfold.orchestration.records import Message
from fanfold.orchestration.stores.sql.database import Database, Transaction
from fanfold.values import encode

_message = Decoder(Message).decode

_CHAT = "agent = ? AND session = ?"
_ADD = "INSERT INTO messages (agent, session, created, record) VALUES (?, ?, ?, ?)"


@dataclass
class SqlChats:
    database: Database

    async def add(self, agent: str, session: str, messages: Sequence[Message]) -> None:
        rows = [(agent, session, time.time(), encode(message)) for message in messages]

        def add(transaction: Transaction) -> None:
            for row in rows:
                transaction.execute(_ADD, row)

        await self.database.write(add)

    async def last(self, agent: str, session: str, limit: int) -> list[Message]:
        sql = f"""
            SELECT record FROM messages WHERE {_CHAT} AND length(record) > 0
            ORDER BY seq DESC LIMIT ?
        """
        rows = await self.database.read(sql, agent, session, limit)
        return [_message(record) for (record,) in reversed(rows)]

    async def attach(self, agent: str, session: str, name: str, body: bytes) -> None:
        sql = """
            INSERT INTO attachments VALUES (?, ?, ?, ?)
            ON CONFLICT (agent, session, name) DO UPDATE SET body = excluded.body
        """

        def attach(transaction: Transaction) -> None:
            # Retention goes by the messages' times, so an empty one dates the attachment.
            transaction.execute(_ADD, (agent, session, time.time(), b""))
            transaction.execute(sql, (agent, session, name, body))

        await self.database.write(attach)

    async def attachment(self, agent: str, session: str, name: str) -> bytes | None:
        sql = f"SELECT body FROM attachments WHERE {_CHAT} AND name = ?"
        rows = await self.database.read(sql, agent, session, name)
        return rows[0][0] if rows else None

    async def delete(self, before: float) -> None:
        def delete(transaction: Transaction) -> None:
            silent = "SELECT agent, session FROM messages GROUP BY 1, 2 HAVING max(created) < ?"
            for table in ("attachments", "messages"):
                sql = f"DELETE FROM {table} WHERE (agent, session) IN ({silent})"
                transaction.execute(sql, (before,))

        await self.database.write(delete)

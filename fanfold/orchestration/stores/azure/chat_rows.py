"""Chats. Each has a partition with a row for each turn, and another for its attachments."""

import secrets
import time
from collections.abc import Sequence

from msgspec.json import Decoder

from fanfold.orchestration.records import Message
from fanfold.orchestration.stores.azure.table import (
    AzureTable,
    drop,
    etag_of,
    key,
    newest_first,
    put,
)
from fanfold.values import encode

SESSIONS = "sessions"
"""The partition that lists every chat, with the time of its last turn."""

_messages = Decoder(list[Message]).decode


class ChatRows:
    def __init__(self, table: AzureTable) -> None:
        self._table = table

    async def add(self, agent: str, session: str, messages: Sequence[Message]) -> None:
        if not messages:
            return
        chat, now = key("chat", agent, session), time.time()
        await self._list(chat, now)
        row = {"body": await self._table.stow(chat, encode(messages))}
        await self._table.commit(chat, [put(key(newest_first(now), secrets.token_hex(4)), row)])

    async def _list(self, chat: str, now: float) -> None:
        """This comes before each write, so that retention can find all that is stored."""
        await self._table.commit(SESSIONS, [put(chat, {"spoke": newest_first(now)})])

    async def last(self, agent: str, session: str, limit: int) -> list[Message]:
        rows = await self._table.query(key("chat", agent, session), limit=limit)
        turns = await self._table.fetch_all([row["body"] for row in reversed(rows)])
        return [message for turn in turns for message in _messages(turn)][-limit:]

    async def attach(self, agent: str, session: str, name: str, body: bytes) -> None:
        await self._list(chat := key("chat", agent, session), time.time())
        partition = _attachments(chat)
        row = {"body": await self._table.stow(partition, body)}
        await self._table.commit(partition, [put(key(name), row)])

    async def attachment(self, agent: str, session: str, name: str) -> bytes | None:
        row = await self._table.get(_attachments(key("chat", agent, session)), key(name))
        return await self._table.fetch(row.get("body")) if row else None

    async def delete(self, before: float) -> None:
        age = newest_first(before)
        for row in await self._table.query(SESSIONS, where={"spoke gt": age}):
            chat = row["RowKey"]
            await self._table.erase(_attachments(chat))
            await self._table.clear(chat, (age, "~"))
            # A session that has spoken meanwhile keeps its listing, and its new turn's blob.
            if await self._table.commit(SESSIONS, [drop(chat, etag_of(row))]):
                await self._table.discard(f"{chat}/")


def _attachments(chat: str) -> str:
    return f"{chat}~attachments"

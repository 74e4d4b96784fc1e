"""Chat history: a partition for each session, a row for each turn, and a list of the sessions."""

import secrets
import time
from collections.abc import Awaitable, Callable, Sequence

from msgspec.json import Decoder

from fanfold.orchestration.records import Message, attachments_of
from fanfold.orchestration.stores.azure.table import Table, drop, etag_of, key, newest_first, put
from fanfold.values import encode

SESSIONS = "sessions"

_messages = Decoder(list[Message]).decode


class ChatRows:
    def __init__(self, table: Table) -> None:
        self._table = table

    async def add(self, agent: str, session: str, messages: Sequence[Message]) -> None:
        if not messages:
            return
        chat, now = key("chat", agent, session), time.time()
        # Listed first, so that no turn is ever out of retention's reach.
        listing = {"spoke": newest_first(now), "attachments": attachments_of(agent, session)}
        await self._table.commit(SESSIONS, [put(chat, listing)])
        row = {"body": await self._table.stow(chat, encode(messages))}
        await self._table.commit(chat, [put(key(newest_first(now), secrets.token_hex(4)), row)])

    async def last(self, agent: str, session: str, limit: int) -> list[Message]:
        rows = await self._table.query(key("chat", agent, session), limit=limit)
        turns = await self._table.fetch_all([row["body"] for row in reversed(rows)])
        return [message for turn in turns for message in _messages(turn)][-limit:]

    async def delete(self, before: float, detach: Callable[[str], Awaitable[None]]) -> None:
        age = newest_first(before)
        for row in await self._table.query(SESSIONS, where={"spoke gt": age}):
            chat = row["RowKey"]
            await detach(row["attachments"])
            await self._table.clear(chat, (age, "~"))
            # A session that has spoken meanwhile keeps its listing, and its new turn's blob.
            if await self._table.commit(SESSIONS, [drop(chat, etag_of(row))]):
                await self._table.discard(f"{chat}/")

"""Models' replies, and the claims that runs have on them."""

from collections.abc import Sequence
from dataclasses import dataclass

from msgspec.msgpack import Decoder, Encoder

from fanfold.orchestration.records import Reply
from fanfold.orchestration.stores.protocols import Claimable
from fanfold.orchestration.stores.sql.database import Database

DELETED_AT_ONCE = 2_000
"""Writes run on the event loop, so a large deletion takes turns with other work."""

_reply = Decoder(Reply).decode
_encode = Encoder().encode

_CLAIM = "INSERT INTO claims VALUES (?, ?, ?, ?) ON CONFLICT DO NOTHING"
_OLD = "SELECT rowid FROM replies WHERE bought < ? ORDER BY bought LIMIT ?"


@dataclass
class SqlReplies:
    database: Database

    async def find(self, key: str, since: float) -> list[Reply]:
        sql = "SELECT record FROM replies WHERE key = ? AND +bought >= ?"
        return [_reply(record) for (record,) in await self.database.read(sql, key, since)]

    def add(self, reply: Reply) -> None:
        sql = "INSERT INTO replies VALUES (?, ?, ?, ?) ON CONFLICT DO NOTHING"
        self.database.later(sql, reply.key, reply.id, reply.bought, _encode(reply))

    def forget(self, run_id: str, replies: Sequence[Reply]) -> None:
        for reply in replies:
            self.database.later("DELETE FROM replies WHERE key = ? AND id = ?", reply.key, reply.id)

    async def claims(self, run_id: str, key: str) -> dict[str, str]:
        sql = "SELECT reply, node FROM claims WHERE run = ? AND key = ?"
        return dict(await self.database.read(sql, run_id, key))

    async def claim(self, run_id: str, node: str, reply: Claimable) -> bool:
        sql, row = f"{_CLAIM} RETURNING 1", (run_id, reply.key, reply.id, node)
        return bool(await self.database.write(lambda each: each.execute(sql, row).fetchall()))

    def note_claim(self, run_id: str, node: str, reply: Reply) -> None:
        self.database.later(_CLAIM, run_id, reply.key, reply.id, node)

    async def delete(self, before: float) -> None:
        while await self.database.read(_OLD, before, 1):
            sql = f"DELETE FROM replies WHERE rowid IN ({_OLD})"
            await self.database.execute(sql, before, DELETED_AT_ONCE)

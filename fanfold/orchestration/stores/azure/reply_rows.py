"""Models' replies, in one partition, and each run's claims on them, in a partition of its own.

reply~KEY~ID    a reply
age~AGE~ID      the names of the replies that were added together, so that old ones can be found
KEY~ID          a claim
"""

import asyncio
from collections.abc import Iterator, Sequence
from typing import NamedTuple, TypeVar

from msgspec.msgpack import Decoder, Encoder

from fanfold.orchestration.records import Reply
from fanfold.orchestration.stores.azure.group_commit import GroupCommit
from fanfold.orchestration.stores.azure.table import (
    INLINE_BYTES,
    TRANSACTION_BYTES,
    TRANSACTION_ROWS,
    AzureTable,
    Entity,
    drop,
    key,
    newest_first,
    put,
    swap,
    under,
)
from fanfold.orchestration.stores.protocols import Claimable

T = TypeVar("T")

PARTITION = "replies"
ADDED_AT_ONCE = TRANSACTION_BYTES // INLINE_BYTES

_reply = Decoder(Reply).decode
_encode = Encoder().encode


class Forget(NamedTuple):
    name: str


class Claim(NamedTuple):
    name: str
    node: str


class ReplyRows:
    def __init__(self, table: AzureTable) -> None:
        self._table = table
        self._writes = GroupCommit(self._write)

    async def find(self, key: str, since: float) -> list[Reply]:
        rows = await self._table.query(PARTITION, under(f"reply~{key}"), select=["record"])
        replies = map(_reply, await self._table.fetch_all([row["record"] for row in rows]))
        return [reply for reply in replies if reply.bought >= since]

    def add(self, reply: Reply) -> None:
        self._writes.later(reply.run, reply)

    def forget(self, run_id: str, replies: Sequence[Reply]) -> None:
        for reply in replies:
            self._writes.later(run_id, Forget(_name(reply)))

    async def claims(self, run_id: str, key: str) -> dict[str, str]:
        rows = await self._table.query(claims_of(run_id), under(key))
        return {row["RowKey"].rpartition("~")[2]: row["node"] for row in rows}

    async def claim(self, run_id: str, node: str, reply: Claimable) -> bool:
        created = swap(key(reply.key, reply.id), {"node": node}, None)
        return bool(await self._table.commit(claims_of(run_id), [created]))

    def note_claim(self, run_id: str, node: str, reply: Reply) -> None:
        self._writes.later(run_id, Claim(key(reply.key, reply.id), node))

    async def delete(self, before: float) -> None:
        old = under(f"age~{newest_first(before)}")[1], under("age")[1]
        while ages := await self._table.query(PARTITION, old, limit=TRANSACTION_ROWS):
            await asyncio.gather(*map(self._delete_listed, ages))

    async def settle(self, run_id: str) -> None:
        await self._writes.settle(run_id)

    async def close(self) -> None:
        await self._writes.close()

    async def _write(self, run_id: str, changes: list[Reply | Forget | Claim]) -> None:
        added = [each for each in changes if isinstance(each, Reply)]
        claims = [put(each.name, {"node": each.node}) for each in changes if type(each) is Claim]
        await asyncio.gather(
            *map(self._add, _groups(added, ADDED_AT_ONCE)),
            *(self._table.commit(claims_of(run_id), some) for some in _groups(claims)),
        )
        forgotten = {each.name for each in changes if isinstance(each, Forget)}
        await asyncio.gather(*map(self._drop, _groups(list(forgotten))))

    async def _add(self, replies: Sequence[Reply]) -> None:
        age = key("age", newest_first(min(each.bought for each in replies)), replies[0].id)
        rows = {
            _name(each): {"record": await self._table.stow(f"{PARTITION}/{age}", _encode(each))}
            for each in replies
        }
        has_blobs = any(isinstance(row["record"], str) for row in rows.values())
        listing = put(age, {"names": " ".join(rows), "has_blobs": has_blobs})
        await self._table.commit(PARTITION, [listing, *(put(*each) for each in rows.items())])

    async def _delete_listed(self, age: Entity) -> None:
        await self._drop(age["names"].split())
        if age["has_blobs"]:
            await self._table.discard(f"{PARTITION}/{age['RowKey']}/")
        # The list goes last, so that a deletion that was cut short is found and done again.
        await self._drop([age["RowKey"]])

    async def _drop(self, names: Sequence[str]) -> None:
        """A transaction fails as a whole if one of its rows has already gone."""
        if not await self._table.commit(PARTITION, map(drop, names)):
            for name in names:
                await self._table.commit(PARTITION, [drop(name)])


def claims_of(run_id: str) -> str:
    return key("claims", run_id)


def _name(reply: Reply) -> str:
    return key("reply", reply.key, reply.id)


def _groups(items: Sequence[T], size: int = TRANSACTION_ROWS) -> Iterator[Sequence[T]]:
    return (items[at : at + size] for at in range(0, len(items), size))

"""A run's log: numbered pages of entries, in a partition of their own.

A writer adds the page after the last that it knows of, and looks again if that number is taken.
So a page exists only once all before it do, and a follower misses nothing, whoever wrote it.
"""

import asyncio
import zlib
from collections import OrderedDict
from collections.abc import Collection, Iterator
from contextlib import suppress
from typing import TYPE_CHECKING

from fanfold.orchestration.node_id import NodeId
from fanfold.orchestration.stores.azure.group_commit import GroupCommit
from fanfold.orchestration.stores.azure.table import AzureTable, key, pauses, swap, touch
from fanfold.orchestration.stores.protocols import PAGE
from fanfold.values import decode, encode

if TYPE_CHECKING:
    from fanfold.logs import Entry

PAGE_ENTRIES = 1000
"""An entry's `seq` is its page's number times this, plus its place on the page."""
FIRST_READ = 50
REMEMBERED = 1000


class LogRows:
    def __init__(self, table: AzureTable) -> None:
        self._table = table
        self._last: OrderedDict[str, int] = OrderedDict()
        self._loop = asyncio.get_running_loop()
        self._writes = GroupCommit(self._write)

    def append(self, run_id: str, entry: "Entry") -> None:
        with suppress(RuntimeError):  # The loop has closed.
            self._loop.call_soon_threadsafe(self._writes.later, run_id, encode(entry))

    async def settle(self, run_id: str) -> None:
        await asyncio.sleep(0)  # What `append` was just given reaches the loop in its next round.
        await self._writes.settle(run_id)

    async def close(self) -> None:
        await asyncio.sleep(0)
        await self._writes.close()

    async def _write(self, run_id: str, lines: list[bytes]) -> None:
        partition = key("log", run_id)
        last = self._last.pop(run_id, 0)
        for at in range(0, len(lines), PAGE_ENTRIES):
            page = zlib.compress(b"\n".join(lines[at : at + PAGE_ENTRIES]), 1)
            row = {"body": await self._table.stow(partition, page)}
            for pause in pauses():
                added = swap(_name(last + 1), row, None)
                # The page before is gone if the run was deleted, and its id used again.
                follows = [touch(_name(last))] if last else []
                if await self._table.commit(partition, [added, *follows]):
                    break
                await asyncio.sleep(pause)
                since = await self._table.query(partition, (_name(last), "~"), select=["RowKey"])
                last = int(since[-1]["RowKey"]) if since else 0
            last += 1
        self._last[run_id] = last
        if len(self._last) > REMEMBERED:
            self._last.popitem(last=False)

    async def read(
        self,
        run_id: str,
        *,
        node: str | None = None,
        events: Collection[str] | None = None,
        after: int = 0,
        limit: int = PAGE,
    ) -> list["Entry"]:
        await self.settle(run_id)
        found: list[Entry] = []
        first, pages = max(after, 0) // PAGE_ENTRIES, FIRST_READ
        while True:
            rows = await self._table.query(key("log", run_id), (_name(first), "~"), limit=pages)
            for row in rows:
                number = int(row["RowKey"])
                for entry in _entries(number, await self._table.fetch(row["body"]), node):
                    if entry["seq"] > after and (events is None or entry.get("event") in events):
                        found.append(entry)
                if len(found) >= limit:
                    return found[:limit]
                first = number + 1
            if len(rows) < pages:
                return found
            pages = min(pages * 4, 1000)

    async def delete(self, run_id: str) -> None:
        self._last.pop(run_id, None)
        await self._table.erase(key("log", run_id))


def _name(page: int) -> str:
    return f"{page:012}"


def _entries(number: int, page: bytes, node: str | None) -> Iterator["Entry"]:
    for seq, line in enumerate(zlib.decompress(page).split(b"\n"), number * PAGE_ENTRIES):
        entry = decode(line)
        if node is None or (
            (own := entry.get("node_id")) and node in (own, NodeId.parse(own).task)
        ):
            yield entry | {"seq": seq}

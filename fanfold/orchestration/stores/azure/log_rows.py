"""A run's log: numbered pages of entries, in a partition of their own.

A writer adds the page after the last that it knows of, and looks again if that number is taken.
So a page exists only once all before it do, and a follower misses nothing, whoever wrote it.
"""

import asyncio
import zlib
from collections import OrderedDict
from collections.abc import Collection, Iterator
from typing import TYPE_CHECKING

from fanfold.orchestration.records import task_of
from fanfold.orchestration.stores.azure.table import Table, key, pauses, swap, touch
from fanfold.values import decode

if TYPE_CHECKING:
    from fanfold.logs import Entry

PAGE_ENTRIES = 1000
"""An entry's `seq` is its page's number times this, plus its place on the page."""
FIRST_READ = 50
REMEMBERED = 1000


class LogRows:
    def __init__(self, table: Table) -> None:
        self._table = table
        self._last: OrderedDict[str, int] = OrderedDict()

    async def append(self, run_id: str, lines: list[bytes]) -> None:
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
        self, run_id: str, node: str | None, events: Collection[str] | None, after: int, limit: int
    ) -> list["Entry"]:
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
        await self._table.clear(key("log", run_id))
        await self._table.discard(f"{key('log', run_id)}/")


def _name(page: int) -> str:
    return f"{page:012}"


def _entries(number: int, page: bytes, node: str | None) -> Iterator["Entry"]:
    for seq, line in enumerate(zlib.decompress(page).split(b"\n"), number * PAGE_ENTRIES):
        entry = decode(line)
        if node is None or ((own := entry.get("node_id")) and node in (own, task_of(own))):
            yield entry | {"seq": seq}

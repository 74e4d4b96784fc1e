"""Runs, their index and their documents. They share a partition, so as to change together.

run~ID              the record
LIST~AGE~ID         a copy of it in each list that holds the run: `all`, `agent~AGENT`,
                    `session~SESSION`, `active` and `owed`
document~ID~NAME    a document
"""

import asyncio
import time
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Protocol

from msgspec.json import Decoder

from fanfold.errors import NotFound
from fanfold.orchestration.records import Run
from fanfold.orchestration.stores.azure.table import (
    AzureTable,
    Write,
    drop,
    etag_of,
    key,
    newest_first,
    pauses,
    put,
    swap,
    under,
)
from fanfold.orchestration.stores.watchers import Watchers
from fanfold.values import encode

PARTITION = "runs"
POLL = 0.5
"""Seconds until a change made by another process is noticed."""

_run = Decoder(Run).decode


class Part(Protocol):
    """What a run has in other partitions: its nodes, or its log."""

    async def settle(self, run_id: str) -> None:
        """Wait for the writes that nobody awaited."""

    async def delete(self, run_id: str) -> None: ...


async def read_run(table: AzureTable, run_id: str) -> tuple[Run | None, str | None]:
    """The run, and its row's ETag."""
    row = await table.get(PARTITION, key("run", run_id))
    return _run(await table.fetch(row["record"])) if row else None, etag_of(row)


class RunRows:
    def __init__(self, table: AzureTable, parts: Sequence[Part]) -> None:
        self._table = table
        self._parts = parts
        self._watchers = Watchers(self.get, self._versions, POLL)

    async def create(self, run: Run, documents: Mapping[str, bytes]) -> bool:
        writes = await self._writes(run, None, None)
        writes += [await _document(self._table, run.id, *each) for each in documents.items()]
        return await self._table.commit(PARTITION, writes) is not None

    async def get(self, run_id: str) -> Run | None:
        return (await read_run(self._table, run_id))[0]

    async def changed(self, run: Run, timeout: float) -> Run:
        return await self._watchers.changed(run, timeout)

    async def _versions(self, run_ids: Collection[str]) -> dict[str, int]:
        return {run.id: run.version for run in await asyncio.gather(*map(self.get, run_ids)) if run}

    async def update(self, run_id: str, change: Callable[[Run], Run | None]) -> Run:
        await self._settle(run_id)
        run = await self._update(run_id, change)
        self._watchers.wake(run_id, run.version)
        return run

    async def _settle(self, run_id: str) -> None:
        await asyncio.gather(*(part.settle(run_id) for part in self._parts))

    async def _update(self, run_id: str, change: Callable[[Run], Run | None]) -> Run:
        tried, waits = None, pauses()
        while True:
            await asyncio.sleep(next(waits))
            run, etag = await read_run(self._table, run_id)
            if not run:
                raise NotFound(f"no run has the id {run_id!r}")
            # When a write's reply is lost, the SDK sends it again and meets its own change.
            if run == tried or not (changed := change(run)):
                return run
            tried = changed.but(version=run.version + 1, updated=time.time())
            if await self._table.commit(PARTITION, await self._writes(tried, run, etag)):
                return tried

    async def _writes(self, run: Run, before: Run | None, etag: str | None) -> list[Write]:
        row = {"record": await self._table.stow(key("record", run.id), encode(run))}
        copy = row | {"agent": key(run.agent), "active": run.active, "owed": run.owed}
        left = _entries(before) - _entries(run) if before else ()
        return [
            swap(key("run", run.id), row, etag),
            *(put(entry, copy) for entry in _entries(run)),
            *map(drop, left),
        ]

    async def find(
        self,
        *,
        agent: str | None = None,
        session: str | None = None,
        active: bool = False,
        owed: bool = False,
        before: float | None = None,
        limit: int = 25,
    ) -> list[Run]:
        """Reads the shortest list that applies, and has the service test the other conditions."""
        shortest = _lists(agent, session, active, owed)[0]
        first, end = under(shortest)
        if before is not None:
            first = under(f"{shortest}~{newest_first(before)}")[1]
        tests = {"agent eq": agent is not None and key(agent), "active eq": active, "owed eq": owed}
        where = {test: value for test, value in tests.items() if value}
        rows = await self._table.query(
            PARTITION, (first, end), where=where, select=["record"], limit=limit
        )
        return list(map(_run, await self._table.fetch_all([row["record"] for row in rows])))

    async def delete(self, run_id: str) -> None:
        await self._settle(run_id)
        # The record goes last, so that a deletion that was cut short is found and done again.
        for part in self._parts:
            await part.delete(run_id)
        await self._table.clear(PARTITION, under(key("document", run_id)))
        await self._table.discard(f"{key('document', run_id)}/")
        for pause in pauses():
            await asyncio.sleep(pause)
            run, etag = await read_run(self._table, run_id)
            if not run or await self._table.commit(
                PARTITION, [drop(key("run", run_id), etag), *map(drop, _entries(run))]
            ):
                break
        await self._table.discard(f"{key('record', run_id)}/")


class DocumentRows:
    def __init__(self, table: AzureTable) -> None:
        self._table = table

    async def put(self, run_id: str, name: str, body: bytes) -> None:
        await self._table.commit(PARTITION, [await _document(self._table, run_id, name, body)])

    async def get(self, run_id: str, name: str) -> bytes | None:
        row = await self._table.get(PARTITION, key("document", run_id, name))
        return await self._table.fetch(row.get("body")) if row else None

    async def all(self, run_id: str) -> list[bytes]:
        rows = await self._table.query(PARTITION, under(key("document", run_id)))
        return await self._table.fetch_all([row.get("body") for row in rows])


async def _document(table: AzureTable, run_id: str, name: str, body: bytes) -> Write:
    stowed = await table.stow(key("document", run_id), body)
    return put(key("document", run_id, name), {"body": stowed})


def _lists(agent: str | None, session: str | None, active: bool, owed: bool) -> list[str]:
    """The lists that hold such runs, the shortest first."""
    return [
        *([] if session is None else [key("session", session)]),
        *["owed"] * owed,
        *["active"] * active,
        *([] if agent is None else [key("agent", agent)]),
        "all",
    ]


def _entries(run: Run) -> set[str]:
    lists = _lists(run.agent, run.session, run.active, run.owed)
    return {f"{name}~{newest_first(run.created)}~{key(run.id)}" for name in lists}

"""An app's table and container, within the service's limits on keys, rows and transactions."""

import asyncio
import random
import re
from collections.abc import (
    AsyncIterator,
    Awaitable,
    Callable,
    Iterable,
    Iterator,
    Mapping,
    Sequence,
)
from contextlib import asynccontextmanager, suppress
from copy import copy
from typing import Any

from azure.core import MatchConditions
from azure.core.exceptions import HttpResponseError, ResourceExistsError, ResourceNotFoundError
from azure.data.tables import TableEntity, UpdateMode

from fanfold.errors import StoreError
from fanfold.orchestration.stores.azure.account import Account
from fanfold.values import digest

INLINE_BYTES = 60_000
"""A property holds 64 KB."""
TRANSACTION_ROWS = 100
TRANSACTION_BYTES = 2_000_000
"""A transaction holds 4 MB, once its bodies are in Base64."""
QUERY_ROWS = 1000
RACES = 100

Entity = dict[str, Any]
Write = tuple[str, Entity, dict[str, Any]]
Body = bytes | str
"""The bytes themselves, or the name of the blob that has them."""
Migration = Callable[["AzureTable"], Awaitable[None]]

_PLAIN = re.compile(r"\w[\w.-]{0,79}", re.ASCII)
_LOST_RACE = ("EntityAlreadyExists", "UpdateConditionNotSatisfied", "ResourceNotFound")


def key(*parts: str) -> str:
    """A part that a key or a blob's name could not hold is replaced by its digest."""
    return "~".join(part if _PLAIN.fullmatch(part) else f"-{digest(part)[:40]}" for part in parts)


def under(prefix: str) -> tuple[str, str]:
    """The range of the keys that have further parts. `~` sorts after all else in a key."""
    return f"{prefix}~", f"{prefix}~~"


def newest_first(seconds: float) -> str:
    """A key that falls as time passes, because rows can be read only in rising order."""
    return f"{10**20 - int(min(max(seconds, 0), 9e10) * 1e9):021}"


def etag_of(row: TableEntity | None) -> str | None:
    return row.metadata["etag"] if row else None


def put(name: str, row: Entity) -> Write:
    return "upsert", row | {"RowKey": name}, {"mode": UpdateMode.REPLACE}


def swap(name: str, row: Entity, etag: str | None) -> Write:
    """Write a row that still has this ETag, or with None one that is still absent."""
    if not etag:
        return "create", row | {"RowKey": name}, {}
    return "update", row | {"RowKey": name}, {"mode": UpdateMode.REPLACE} | _unchanged(etag)


def touch(name: str) -> Write:
    """Fails unless the row exists."""
    return "update", {"RowKey": name}, {"mode": UpdateMode.MERGE}


def drop(name: str, etag: str | None = None) -> Write:
    return "delete", {"RowKey": name}, _unchanged(etag) if etag else {}


def _unchanged(etag: str) -> dict[str, Any]:
    return {"etag": etag, "match_condition": MatchConditions.IfNotModified}


def pauses() -> Iterator[float]:
    """Seconds to wait before each try at a write that other processes may win."""
    yield from (0, 0)
    for lost in range(1, RACES):
        yield random.uniform(0, min(lost * 0.01, 0.3))
    raise StoreError("the store is too busy: other writers kept changing the same row")


class AzureTable:
    def __init__(self, account: Account, name: str, migrations: Sequence[Migration]) -> None:
        self._account = account
        self._rows = account.table(name)
        self._blobs = account.container(name)
        self._migrations = migrations
        self._migrating = asyncio.Lock()
        self._ready = False

    @asynccontextmanager
    async def _use(self) -> AsyncIterator[None]:
        with self._account.errors():
            if not self._ready:
                await self._open()
            yield

    async def _open(self) -> None:
        """Create the table and the container, or bring them to today's format."""
        newest = len(self._migrations) + 1
        today: Entity = {"PartitionKey": "store", "RowKey": "format", "version": newest}
        try:
            found = (await self._rows.get_entity("store", "format"))["version"]
        except ResourceNotFoundError:
            found = newest
            with suppress(ResourceExistsError):
                await self._blobs.create_container()
            with suppress(ResourceExistsError):
                await self._rows.create_table()
            with suppress(ResourceExistsError):
                await self._rows.create_entity(today)
        if found > newest:
            raise StoreError(
                f"the table {self._rows.table_name} has format version {found}, and "
                f"this Fanfold reads up to {newest}; upgrade Fanfold"
            )
        async with self._migrating:
            if found < newest and not self._ready:
                # Other callers wait for the migration, so it works through a copy that does not.
                unguarded = copy(self)
                unguarded._ready = True
                for migrate in self._migrations[found - 1 :]:
                    await migrate(unguarded)
                await self._rows.upsert_entity(today)
            self._ready = True

    async def get(self, partition: str, name: str) -> TableEntity | None:
        async with self._use():
            try:
                return await self._rows.get_entity(partition, name)
            except ResourceNotFoundError:
                return None

    async def query(
        self,
        partition: str,
        keys: tuple[str, str] = ("", "~"),
        *,
        where: Mapping[str, Any] | None = None,
        select: Sequence[str] | None = None,
        limit: int | None = None,
    ) -> list[TableEntity]:
        """Rows with `keys[0] <= key < keys[1]`, in order. `where` is like `{"size gt": 0}`."""
        tests = {"PartitionKey eq": partition, "RowKey ge": keys[0], "RowKey lt": keys[1]}
        tests |= where or {}
        found: list[TableEntity] = []
        if limit == 0 or keys[0] >= keys[1]:
            return found
        async with self._use():
            async for row in self._rows.query_entities(
                " and ".join(f"{test} @p{number}" for number, test in enumerate(tests)),
                parameters={f"p{number}": value for number, value in enumerate(tests.values())},
                select=list(select) if select else None,
                results_per_page=min(limit or QUERY_ROWS, QUERY_ROWS),
            ):
                found.append(row)
                if len(found) == limit:
                    break
        return found

    async def commit(self, partition: str, writes: Iterable[Write]) -> list[str] | None:
        """All or nothing. The rows' new ETags, or None if a row was not as expected."""
        placed = [(verb, row | {"PartitionKey": partition}, how) for verb, row, how in writes]
        async with self._use():
            try:
                replies = await self._rows.submit_transaction(placed)
            except HttpResponseError as error:
                if getattr(error, "error_code", None) in _LOST_RACE:
                    return None
                raise
        return [reply.get("etag", "") for reply in replies]

    async def clear(self, partition: str, keys: tuple[str, str] = ("", "~")) -> None:
        while rows := await self.query(partition, keys, select=["RowKey"], limit=QUERY_ROWS):
            for at in range(0, len(rows), TRANSACTION_ROWS):
                some = rows[at : at + TRANSACTION_ROWS]
                await self.commit(partition, [drop(row["RowKey"]) for row in some])

    async def erase(self, partition: str) -> None:
        """Delete a partition's rows, and the blobs that were stowed under its name."""
        await self.clear(partition)
        await self.discard(f"{partition}/")

    async def stow(self, folder: str, data: bytes) -> Body:
        """What to put in a row for `data`, which goes to a blob if it is large.

        A blob is named by its content, so a write that then loses a race has harmed nothing.
        """
        if len(data) <= INLINE_BYTES:
            return data
        name = f"{folder}/{digest(data)}"
        async with self._use():
            await self._blobs.upload_blob(name, data, overwrite=True)
        return name

    async def fetch(self, body: Body | None) -> bytes:
        if not isinstance(body, str):
            return body or b""
        async with self._use():
            return await (await self._blobs.download_blob(body)).readall()

    async def fetch_all(self, bodies: Sequence[Body | None]) -> list[bytes]:
        names = list({body for body in bodies if isinstance(body, str)})
        blobs = dict(zip(names, await asyncio.gather(*map(self.fetch, names)), strict=True))
        return [blobs[body] if isinstance(body, str) else body or b"" for body in bodies]

    async def discard(self, prefix: str) -> None:
        """Delete the blobs whose names begin so."""

        async def delete(name: str) -> None:
            with suppress(ResourceNotFoundError):
                await self._blobs.delete_blob(name)

        async with self._use():
            async for page in self._blobs.list_blob_names(name_starts_with=prefix).by_page():
                await asyncio.gather(*[delete(name) async for name in page])

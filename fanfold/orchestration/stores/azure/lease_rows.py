"""Leases. All those on one name are in one row, so that its ETag covers them."""

import asyncio
import time

from msgspec.msgpack import Decoder, encode

from fanfold.orchestration.stores.azure.table import AzureTable, Entity, etag_of, key, pauses, swap
from fanfold.orchestration.stores.protocols import Decide

PARTITION = "leases"

Leases = dict[str, tuple[float, bytes]]
"""When each holder's lease runs out, and its terms."""

_leases = Decoder(Leases).decode


class LeaseRows:
    def __init__(self, table: AzureTable) -> None:
        self._table = table

    async def holders(self, name: str) -> dict[str, bytes]:
        return _terms(_current(await self._table.get(PARTITION, key(name))))

    async def hold(self, name: str, holder: str, seconds: float, decide: Decide) -> bool:
        for pause in pauses():
            await asyncio.sleep(pause)
            leases = _current(row := await self._table.get(PARTITION, key(name)))
            leases.pop(holder, None)
            if (terms := decide(_terms(leases))) is not None:
                leases[holder] = time.time() + seconds, terms
            write = swap(key(name), {"leases": encode(leases)}, etag_of(row))
            if await self._table.commit(PARTITION, [write]):
                break
        return holder in leases


def _current(row: Entity | None) -> Leases:
    leases = _leases(row["leases"]) if row else {}
    return {holder: lease for holder, lease in leases.items() if lease[0] > time.time()}


def _terms(leases: Leases) -> dict[str, bytes]:
    return {holder: terms for holder, (_, terms) in leases.items()}

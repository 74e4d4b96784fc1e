"""Leases, each in a row of its own."""

import time
from collections.abc import Awaitable
from dataclasses import dataclass

from fanfold.orchestration.stores.protocols import Decide
from fanfold.orchestration.stores.sql.database import Database, Transaction

_HOLDERS = "SELECT holder, terms FROM leases WHERE name = ? AND until > ?"


@dataclass
class SqlLeases:
    database: Database

    async def holders(self, name: str) -> dict[str, bytes]:
        return dict(await self.database.read(_HOLDERS, name, time.time()))

    def hold(self, name: str, holder: str, seconds: float, decide: Decide) -> Awaitable[bool]:
        def hold(transaction: Transaction) -> bool:
            now = time.time()
            held = transaction.execute(_HOLDERS, (name, now)).fetchall()
            terms = decide({other: terms for other, terms in held if other != holder})
            sql = "DELETE FROM leases WHERE until <= ? OR (name = ? AND holder = ?)"
            transaction.execute(sql, (now, name, holder))
            if terms is not None:
                sql = "INSERT INTO leases VALUES (?, ?, ?, ?)"
                transaction.execute(sql, (name, holder, now + seconds, terms))
            return terms is not None

        return self.database.write(hold)

"""A timer trigger's clock. Each tick becomes a message, in the same commit that records it."""

import sqlite3
import time
from collections.abc import Mapping
from typing import Any
from uuid import uuid4

from fanfold.orchestration.progress import timestamp
from fanfold.orchestration.stores.sql.database import Database
from fanfold.service.queues.embedded import EmbeddedQueue
from fanfold.specialists.folder.trigger_keys import next_tick
from fanfold.values import encode

LATE = 5.0
"""Seconds after its time at which a tick is `past_due`."""

_RECORD = "REPLACE INTO timers VALUES (?, ?, ?)"


class Timer:
    def __init__(self, database: Database, name: str, args: Mapping[str, Any]) -> None:
        self._database = database
        self._queue = EmbeddedQueue(database, name)
        self._schedule: str = args["schedule"]
        self._starting = bool(args.get("run_on_startup"))
        sql = "SELECT last FROM timers WHERE name = ? AND schedule = ?"
        rows = database.read(sql, name, self._schedule) if args.get("use_monitor", True) else []
        self._known = bool(rows)
        self._last: float = rows[0][0] if rows else time.time()
        self._due = next_tick(self._schedule, self._last)

    async def look(self) -> None:
        """Tick if it is time. However many times were missed, they make one tick."""
        now, name = time.time(), self._queue.name
        if not self._known:  # So that even its first time is made up for, if it is missed.
            await self._database.execute(_RECORD, name, self._schedule, self._last)
            self._known = True
        # A timer's turns never overlap.
        if not (self._starting or now >= self._due) or not self._queue.is_empty():
            return
        following = next_tick(self._schedule, now)
        status = {"last": timestamp(self._last), "next": timestamp(following)}
        late = now - self._due > LATE
        body = encode({"past_due": late, "schedule_status": status, "schedule": self._schedule})

        def tick(connection: sqlite3.Connection) -> None:
            connection.execute(_RECORD, (name, self._schedule, now))
            self._queue.insert(connection, str(uuid4()), body)

        await self._database.write(tick)
        self._starting, self._last, self._due = False, now, following

"""A timer trigger's clock. Each tick becomes a message on the timer's queue."""

import time
from collections.abc import Mapping
from typing import Any

from fanfold.orchestration.stores.protocols import TimerStore
from fanfold.service.status.run_status import timestamp
from fanfold.specialists.folder.trigger_keys import next_tick
from fanfold.values import encode

LATE = 5.0
"""Seconds after its time at which a tick is `past_due`."""


class Timer:
    def __init__(self, timers: TimerStore, name: str, args: Mapping[str, Any]) -> None:
        self._timers = timers
        self._name = name
        self._schedule: str = args["schedule"]
        self._makes_up_missed: bool = args.get("use_monitor", True)
        self._starting = bool(args.get("run_on_startup"))
        self._last = self._due = 0.0

    async def look(self) -> None:
        """Tick if it is time. However many times were missed, they make one tick."""
        if not self._last:
            await self._recall()
        now = time.time()
        if not (self._starting or now >= self._due):
            return
        following = next_tick(self._schedule, now)
        status = {"last": timestamp(self._last), "next": timestamp(following)}
        late = now - self._due > LATE
        body = encode({"past_due": late, "schedule_status": status, "schedule": self._schedule})
        # The store refuses a tick while the last one's turn goes on, so turns never overlap.
        if await self._timers.tick(self._name, self._schedule, now, body, last=self._last):
            self._starting, self._last, self._due = False, now, following
        elif (last := await self._timers.last(self._name, self._schedule) or 0) > self._last:
            # Another server has ticked.
            self._last, self._due = last, next_tick(self._schedule, last)

    async def _recall(self) -> None:
        last = await self._timers.last(self._name, self._schedule)
        if not (last and self._makes_up_missed):
            # The start is stored, so that even the first time is made up for if it is missed.
            await self._timers.begin(self._name, self._schedule, last := time.time())
        self._last, self._due = last, next_tick(self._schedule, last)

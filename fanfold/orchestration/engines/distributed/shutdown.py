"""How a worker stops: its activities get a while to finish, and the rest go back to the server."""

import asyncio
from collections.abc import Awaitable

from fanfold.errors import FanfoldError
from fanfold.orchestration.engines.distributed.activities import Function
from fanfold.orchestration.engines.distributed.messages import Payload

GRACE = 20.0
"""Seconds for calls in flight to finish at a stop. Container hosts commonly allow thirty."""


class WorkerStopped(FanfoldError):
    def __init__(self) -> None:
        super().__init__("its worker was stopped")


class RunningActivities:
    """The activities of one worker, from its start to its stop."""

    def __init__(self) -> None:
        self._running: set[asyncio.Future[Payload]] = set()
        self._over = False

    async def run(self, function: Function, payload: Payload) -> Payload:
        if not self._over:
            running = asyncio.ensure_future(function(payload))
            self._running.add(running)
            await asyncio.wait([running])
            self._running.remove(running)
            if not running.cancelled():
                return running.result()
        raise WorkerStopped

    async def end(self, stop: Awaitable[object], grace: float) -> None:
        """`stop` is the SDK's, which waits for the activities. A cancel cuts the grace short."""
        stopping = asyncio.ensure_future(stop)
        try:
            await asyncio.wait([stopping], timeout=grace)
        finally:
            self._over = True
            for running in self._running:
                running.cancel()
            await stopping

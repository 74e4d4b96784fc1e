"""A standalone worker: the SDK's threads in front, and every activity on one event loop."""

import asyncio
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager

from durabletask.task import Activity, ActivityContext, Orchestrator
from grpc import RpcError

from fanfold.errors import FanfoldError, StoreError
from fanfold.orchestration.engines.durable.connection import PATIENCE, Connection, unreachable
from fanfold.orchestration.engines.durable.hub_activities import Function
from fanfold.orchestration.engines.durable.messages import Payload
from fanfold.orchestration.engines.durable.orchestrator import fanfold_run
from fanfold.orchestration.engines.durable.settings import SETTING

GRACE = 20.0
"""Seconds for calls in flight to finish at a stop. Container hosts commonly allow thirty."""


@asynccontextmanager
async def working(
    connection: Connection,
    functions: Mapping[str, Function],
    max_activities: int,
    grace: float = GRACE,
) -> AsyncIterator[None]:
    """Take work until exit. What does not finish within `grace` then goes back to the hub."""
    await _greet(connection)
    bridge = _Bridge()
    worker = connection.worker(max_activities)
    orchestrator: Orchestrator[Payload, Payload] = fanfold_run
    worker.add_orchestrator(orchestrator)
    for name, function in functions.items():
        worker.add_activity(bridge.blocking(name, function))
    worker.start()  # type: ignore[no-untyped-call]
    try:
        yield
    finally:
        stopping = asyncio.ensure_future(asyncio.to_thread(worker.stop))
        try:
            await asyncio.wait([stopping], timeout=grace)
        finally:
            bridge.interrupt()
            await stopping


async def _greet(connection: Connection) -> None:
    """Check the address, since the SDK's worker would retry a wrong one for ever."""
    try:
        async with asyncio.timeout(PATIENCE):
            await connection.client.get_orchestration_state("fanfold", fetch_payloads=False)
    except (RpcError, TimeoutError) as error:
        way_out = f"check that {connection.settings.endpoint} is up, and {SETTING}"
        raise StoreError(f"{unreachable(error)}; {way_out}") from error
    finally:
        await connection.close()


class _Bridge:
    """Runs activities on our loop: the SDK's threads cannot await, and a model client needs one."""

    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._running: set[asyncio.Future[Payload]] = set()
        self._interrupted = False

    def blocking(self, name: str, function: Function) -> Activity[Payload, Payload]:
        def activity(_: ActivityContext, payload: Payload) -> Payload:
            running = asyncio.run_coroutine_threadsafe(self._run(function, payload), self._loop)
            return running.result()

        activity.__name__ = name
        return activity

    async def _run(self, function: Function, payload: Payload) -> Payload:
        if not self._interrupted:
            running = asyncio.ensure_future(function(payload))
            self._running.add(running)
            await asyncio.wait([running])
            self._running.remove(running)
            if not running.cancelled():
                return running.result()
        raise FanfoldError("its worker was stopped")

    def interrupt(self) -> None:
        self._interrupted = True
        for running in self._running:
            running.cancel()

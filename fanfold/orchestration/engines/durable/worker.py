"""A standalone worker: the SDK's threads in front, and every activity on one event loop."""

import asyncio
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager

from durabletask.task import Activity, ActivityContext, Orchestrator

from fanfold.errors import StoreError
from fanfold.orchestration.engines.distributed.activities import Function
from fanfold.orchestration.engines.distributed.engine import Unreachable
from fanfold.orchestration.engines.distributed.messages import Payload
from fanfold.orchestration.engines.distributed.shutdown import GRACE, RunningActivities
from fanfold.orchestration.engines.durable.connection import Connection, asking
from fanfold.orchestration.engines.durable.orchestrator import fanfold_run
from fanfold.orchestration.engines.durable.settings import SETTING


@asynccontextmanager
async def working(
    connection: Connection,
    functions: Mapping[str, Function],
    max_activities: int,
    grace: float = GRACE,
) -> AsyncIterator[None]:
    """Take work until exit. What does not finish within `grace` then goes back to the hub."""
    await _greet(connection)
    running = RunningActivities()
    worker = connection.worker(max_activities)
    orchestrator: Orchestrator[Payload, Payload] = fanfold_run
    worker.add_orchestrator(orchestrator)
    for name, function in functions.items():
        worker.add_activity(_blocking(running, name, function))
    worker.start()  # type: ignore[no-untyped-call]
    try:
        yield
    finally:
        await running.end(asyncio.to_thread(worker.stop), grace)


async def _greet(connection: Connection) -> None:
    """Check the address, since the SDK's worker would retry a wrong one for ever."""
    try:
        async with asking():
            await connection.client.get_orchestration_state("fanfold", fetch_payloads=False)
    except Unreachable as error:
        way_out = f"check that {connection.settings.endpoint} is up, and {SETTING}"
        raise StoreError(f"{error}; {way_out}") from error
    finally:
        await connection.close()


def _blocking(
    running: RunningActivities, name: str, function: Function
) -> Activity[Payload, Payload]:
    """The function runs on our event loop, because the SDK's threads have none."""
    loop = asyncio.get_running_loop()

    def activity(_: ActivityContext, payload: Payload) -> Payload:
        return asyncio.run_coroutine_threadsafe(running.run(function, payload), loop).result()

    activity.__name__ = name
    return activity

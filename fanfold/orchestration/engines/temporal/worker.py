"""A Temporal worker: one poller for workflows and single jobs, and one for partitions."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from datetime import timedelta
from functools import partial
from math import ceil

from temporalio.api.workflowservice.v1 import DescribeNamespaceRequest
from temporalio.worker import UnsandboxedWorkflowRunner, Worker

from fanfold.errors import StoreError
from fanfold.orchestration.engines.distributed.activities import WorkerActivities
from fanfold.orchestration.engines.distributed.engine import Unreachable
from fanfold.orchestration.engines.distributed.shutdown import GRACE, RunningActivities
from fanfold.orchestration.engines.temporal.activities import TemporalActivities
from fanfold.orchestration.engines.temporal.connection import ADDRESS, TemporalConnection
from fanfold.orchestration.engines.temporal.workflow import (
    PARTITION_SLOTS,
    RunWorkflow,
    partition_queue,
)

STICKINESS = timedelta(seconds=2)
"""How long a workflow waits for the worker that has it in memory, which may have died."""


@asynccontextmanager
async def working(
    server: TemporalConnection,
    activities: WorkerActivities,
    max_activities: int,
    grace: float = GRACE,
) -> AsyncIterator[None]:
    """Take work until exit. What does not finish within `grace` then goes back to Temporal."""
    try:
        async with server.asking() as client:
            request = DescribeNamespaceRequest(namespace=client.namespace)
            await client.workflow_service.describe_namespace(request)
    except Unreachable as error:
        raise StoreError(
            f"{error}; check that it is up, {ADDRESS} and the other TEMPORAL_ settings"
        ) from error

    running = RunningActivities()
    poller = partial(
        Worker,
        client,
        activities=TemporalActivities(activities, running, max_activities).definitions(),
        # Activities pace their own heartbeats, and the SDK would hold back every other one.
        max_heartbeat_throttle_interval=timedelta(0),
    )
    main = poller(
        task_queue=server.queue,
        max_concurrent_activities=max_activities,
        workflows=[RunWorkflow],
        # The scheduler is pure, and the sandbox would import Fanfold again for each run.
        workflow_runner=UnsandboxedWorkflowRunner(),
        sticky_queue_schedule_to_start_timeout=STICKINESS,
    )
    partitions = poller(
        task_queue=partition_queue(server.queue),
        max_concurrent_activities=ceil(max_activities / PARTITION_SLOTS),
    )
    # If either fails for good, leaving this block raises its error.
    async with main, partitions:
        try:
            yield
        finally:
            await running.end(asyncio.gather(main.shutdown(), partitions.shutdown()), grace)

"""How Temporal learns that a worker lives, and a worker that an activity is no longer its own.

A heartbeat and its reply could do both, but Temporal Cloud bills for each heartbeat. So they are
rare, and a worker that must hear soon asks for the workflow's description, which is not billed.
"""

import asyncio
from collections.abc import Awaitable
from contextlib import suppress
from time import monotonic
from typing import TypeVar
from weakref import WeakValueDictionary

from temporalio import activity
from temporalio.api.common.v1 import WorkflowExecution
from temporalio.api.enums.v1 import PendingActivityState, WorkflowExecutionStatus
from temporalio.api.workflowservice.v1 import (
    DescribeWorkflowExecutionRequest,
    DescribeWorkflowExecutionResponse,
)
from temporalio.service import RPCError, RPCStatusCode

T = TypeVar("T")

HEARTBEAT_SHARE = 0.4
"""The time between heartbeats, as a share of their timeout. Under a half lets one be lost."""
POLL = 1.0
"""Seconds between descriptions."""


async def with_heartbeats(work: Awaitable[T]) -> T:
    """The SDK's cancel does not interrupt the work, because calls in flight are paid for."""
    working, interval = asyncio.ensure_future(work), _heartbeat_timeout() * HEARTBEAT_SHARE
    while True:
        with suppress(asyncio.CancelledError):
            await asyncio.wait([working], timeout=interval)
        if working.done():
            return working.result()
        activity.heartbeat()


class Ownership:
    """A worker makes one of these, so that the activities of a workflow share its descriptions."""

    def __init__(self) -> None:
        self._workflows = WeakValueDictionary[str | None, _Workflow]()

    async def lost(self) -> None:
        """Return once Temporal has canceled the current activity, or may give it to another worker.

        The two workers would then buy the same items.
        """
        info, now = activity.info(), asyncio.get_running_loop().time
        workflow = self._workflows.setdefault(info.workflow_run_id, _Workflow(info))
        # Temporal may have gone silent just before a heartbeat was due.
        patience = _heartbeat_timeout() * (1 - HEARTBEAT_SHARE)
        with suppress(TimeoutError):
            async with asyncio.timeout(patience) as deadline:
                while True:
                    since = monotonic()
                    await asyncio.sleep(POLL)
                    try:
                        if (info.activity_id, info.attempt) not in await workflow.running(since):
                            return
                    except RPCError as error:
                        # A server that only limits our rate is still within reach.
                        if error.status != RPCStatusCode.RESOURCE_EXHAUSTED:
                            continue
                    deadline.reschedule(now() + patience)


class _Workflow:
    def __init__(self, info: activity.Info) -> None:
        execution = WorkflowExecution(
            workflow_id=info.workflow_id or "", run_id=info.workflow_run_id or ""
        )
        self._request = DescribeWorkflowExecutionRequest(
            namespace=info.namespace, execution=execution
        )
        self._asking = asyncio.Lock()
        self._asked = 0.0
        self._running: set[tuple[str, int]] = set()

    async def running(self, since: float) -> set[tuple[str, int]]:
        """The id and attempt of each activity that is meant to go on, at a moment after `since`."""
        async with self._asking:
            if self._asked <= since:
                asked, service = monotonic(), activity.client().workflow_service
                described = await service.describe_workflow_execution(self._request)
                self._asked, self._running = asked, _running_in(described)
            return self._running


def _running_in(described: DescribeWorkflowExecutionResponse) -> set[tuple[str, int]]:
    # A workflow that has ended may still list its activities.
    status = described.workflow_execution_info.status
    if status != WorkflowExecutionStatus.WORKFLOW_EXECUTION_STATUS_RUNNING:
        return set()
    return {
        (each.activity_id, each.attempt)
        for each in described.pending_activities
        if each.state == PendingActivityState.PENDING_ACTIVITY_STATE_STARTED
    }


def _heartbeat_timeout() -> float:
    timeout = activity.info().heartbeat_timeout
    assert timeout
    return timeout.total_seconds()

"""The `Engine` protocol on Temporal: one workflow for each epoch of a run."""

from contextlib import suppress

from msgspec import convert
from temporalio.client import WorkflowExecutionStatus
from temporalio.common import WorkflowIDReusePolicy
from temporalio.exceptions import WorkflowAlreadyStartedError

from fanfold.orchestration.engines.distributed.engine import DistributedEngine
from fanfold.orchestration.engines.distributed.messages import SIGNAL, Signal, Ticket, payload_of
from fanfold.orchestration.engines.temporal.connection import TemporalConnection
from fanfold.orchestration.engines.temporal.workflow import RunWorkflow, WorkflowInput
from fanfold.orchestration.scheduler.outcomes import Verdict
from fanfold.orchestration.stores.protocols import Store

HISTORY_EVENTS = 20_000
"""Temporal ends a workflow at 51,200 events, and the jobs in flight add to these."""
SILENCE = 30.0
"""Seconds without a heartbeat, after which a worker is taken for dead."""
_UNTOUCHED = 2
"""Events in the history of a workflow that no worker has begun."""


class TemporalEngine(DistributedEngine):
    def __init__(self, store: Store, server: TemporalConnection) -> None:
        super().__init__(store)
        self._server = server

    async def _check(self, ticket: Ticket) -> bool:
        async with self._server.asking() as client:
            with suppress(WorkflowAlreadyStartedError):
                await client.start_workflow(
                    RunWorkflow.run,
                    payload_of(WorkflowInput(ticket, HISTORY_EVENTS, SILENCE)),
                    id=_workflow_id(ticket),
                    task_queue=self._server.queue,
                    id_reuse_policy=WorkflowIDReusePolicy.REJECT_DUPLICATE,
                )
                return False
            workflow = client.get_workflow_handle(_workflow_id(ticket))
            state, fault = await workflow.describe(), None
            if state.status == WorkflowExecutionStatus.COMPLETED:
                # A worker with another store can tell of that only here.
                fault = convert(await workflow.result(), Verdict).fault
        if state.status and state.status != WorkflowExecutionStatus.RUNNING:
            ending = f"its workflow is {state.status.name.lower()} in Temporal"
            await self._suspend_if_dead(ticket, fault.message if fault else ending)
        return state.history_length <= _UNTOUCHED

    async def _send(self, ticket: Ticket, signal: Signal) -> None:
        async with self._server.asking() as client:
            await client.get_workflow_handle(_workflow_id(ticket)).signal(
                SIGNAL, payload_of(signal)
            )

    async def close(self) -> None:
        """Nothing to do: the SDK closes a connection that nothing refers to."""


def _workflow_id(ticket: Ticket) -> str:
    """The time tells the run from a pruned one with the same key, which Temporal may still hold."""
    return f"{ticket.instance}.{ticket.created * 1000:.0f}"

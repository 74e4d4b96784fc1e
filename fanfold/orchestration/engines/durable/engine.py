"""The `Engine` protocol on a task hub: one orchestration for each epoch of a run."""

from collections.abc import Awaitable, Callable

from durabletask.client import AsyncTaskHubGrpcClient, OrchestrationState, OrchestrationStatus
from grpc import RpcError
from msgspec import convert

from fanfold.orchestration import validity
from fanfold.orchestration.engines.distributed.engine import DistributedEngine
from fanfold.orchestration.engines.distributed.messages import SIGNAL, Signal, Ticket, payload_of
from fanfold.orchestration.engines.durable.connection import asking
from fanfold.orchestration.engines.durable.messages import VERSION, OrchestratorInput
from fanfold.orchestration.engines.durable.orchestrator import fanfold_run
from fanfold.orchestration.stores.protocols import Store

_ENDED = (OrchestrationStatus.COMPLETED, OrchestrationStatus.FAILED, OrchestrationStatus.TERMINATED)


class DurableEngine(DistributedEngine):
    """`client` is asked at each use, since Functions hands every invocation its own."""

    def __init__(
        self,
        store: Store,
        client: Callable[[], AsyncTaskHubGrpcClient],
        close: Callable[[], Awaitable[None]] | None = None,
    ) -> None:
        super().__init__(store)
        self._client = client
        self._close = close

    async def _check(self, ticket: Ticket) -> bool:
        async with asking():
            if not (state := await self._state(ticket)):
                await self._schedule(ticket)
                return False
        if convert(state.get_input(), OrchestratorInput).ticket != ticket:
            return await self._skip_epoch(ticket)
        if state.runtime_status in _ENDED:
            ending = f"its orchestration is {state.runtime_status.name.lower()} in the task hub"
            failure = state.failure_details
            await self._suspend_if_dead(ticket, ending, failure.message if failure else None)
        return state.runtime_status == OrchestrationStatus.PENDING

    async def _state(self, ticket: Ticket) -> OrchestrationState | None:
        return await self._client().get_orchestration_state(ticket.instance)

    async def _schedule(self, ticket: Ticket) -> None:
        try:
            await self._client().schedule_new_orchestration(
                fanfold_run.__name__,
                input=payload_of(OrchestratorInput(ticket, version=VERSION)),
                instance_id=ticket.instance,
            )
        except RpcError:
            # Another process may have been first, and servers differ in how they say so.
            if not await self._state(ticket):
                raise

    async def _skip_epoch(self, ticket: Ticket) -> bool:
        """A pruned run with the same key has used this epoch's instance, so use the next."""
        run = await self._store.runs.update(
            ticket.run, lambda run: validity.taken_over(run) if ticket.admits(run) else None
        )
        return run.active and await self._check(Ticket.of(run))

    async def _send(self, ticket: Ticket, signal: Signal) -> None:
        async with asking():
            await self._client().raise_orchestration_event(
                ticket.instance, SIGNAL, data=payload_of(signal)
            )

    async def close(self) -> None:
        if self._close:
            await self._close()

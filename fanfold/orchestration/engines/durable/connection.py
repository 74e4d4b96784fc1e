"""The SDK's client and worker, for a Durable Task Scheduler or any server of its protocol."""

import asyncio
import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import cached_property
from importlib import import_module
from typing import Any

from durabletask.azuremanaged.client import AsyncDurableTaskSchedulerClient
from durabletask.azuremanaged.worker import DurableTaskSchedulerWorker
from durabletask.grpc_options import GrpcChannelOptions
from durabletask.worker import ConcurrencyOptions
from grpc import RpcError
from grpc.aio import AioRpcError

from fanfold.orchestration.engines.distributed.engine import REQUEST_TIMEOUT, Unreachable
from fanfold.orchestration.engines.durable.settings import CREDENTIALS, Settings

REPLAYS_AT_ONCE = 4
"""Replay is pure Python, so more threads would only take turns."""

# A history arrives as one message, and gRPC takes 4 MB by default.
_CHANNEL = GrpcChannelOptions(max_receive_message_length=-1)
# The SDK's own logger prints several lines for each activity.
_logger = logging.getLogger("fanfold.durabletask")
_logger.setLevel(logging.WARNING)
# It also warns of the cancellation by which it stops.
_logger.addFilter(lambda record: "Locally cancelled by application" not in record.getMessage())


class Connection:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings

    def _credential(self, module: str) -> Any:
        authentication, client_id = self.settings.authentication, self.settings.client_id
        if authentication == "None":
            return None
        name, keyword = CREDENTIALS[authentication]
        identity = {keyword: client_id} if keyword and client_id else {}
        return getattr(import_module(module), name)(**identity)

    @cached_property
    def _client_credential(self) -> Any:
        return self._credential("azure.identity.aio")

    @cached_property
    def client(self) -> AsyncDurableTaskSchedulerClient:
        return AsyncDurableTaskSchedulerClient(
            host_address=self.settings.endpoint,
            taskhub=self.settings.hub,
            token_credential=self._client_credential,
            logger=_logger,
        )

    def worker(self, max_activities: int) -> DurableTaskSchedulerWorker:
        return DurableTaskSchedulerWorker(
            host_address=self.settings.endpoint,
            taskhub=self.settings.hub,
            token_credential=self._credential("azure.identity"),
            channel_options=_CHANNEL,
            concurrency_options=ConcurrencyOptions(
                maximum_concurrent_activity_work_items=max_activities,
                maximum_concurrent_orchestration_work_items=REPLAYS_AT_ONCE,
                # Each activity holds a thread, and must not keep an orchestration waiting for one.
                maximum_thread_pool_workers=max_activities + REPLAYS_AT_ONCE,
            ),
            logger=_logger,
        )

    async def close(self) -> None:
        for part in ("client", "_client_credential"):
            if opened := vars(self).pop(part, None):
                await opened.close()


@asynccontextmanager
async def asking() -> AsyncIterator[None]:
    """Calls to the task hub within it have a deadline, and fail with Unreachable."""
    try:
        async with asyncio.timeout(REQUEST_TIMEOUT):
            yield
    except (RpcError, TimeoutError) as error:
        status = error.code().name if isinstance(error, AioRpcError) else "no answer"
        raise Unreachable(f"the task hub did not take the request ({status})") from error

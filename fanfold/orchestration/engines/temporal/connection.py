"""Where Temporal is, from the SDK's own settings: environment variables, or its profile file."""

import asyncio
import logging
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from functools import cache

from temporalio.client import Client
from temporalio.envconfig import ClientConfig
from temporalio.runtime import LogForwardingConfig, LoggingConfig, Runtime, TelemetryConfig
from temporalio.service import RPCError

from fanfold.errors import Invalid, Problem
from fanfold.logs import conceal, log
from fanfold.orchestration.engines.distributed.engine import REQUEST_TIMEOUT, Unreachable

ADDRESS = "TEMPORAL_ADDRESS"
QUEUE = "TEMPORAL_TASK_QUEUE"


@cache
def _runtime() -> Runtime:
    """The SDK's own would print warnings on standard output, into a result or MCP's messages."""
    forwarding = LogForwardingConfig(logging.getLogger("fanfold.temporal"))
    logs = LoggingConfig(LoggingConfig.default.filter, forwarding)
    return Runtime(telemetry=TelemetryConfig(logging=logs))


class TemporalConnection:
    def __init__(self, env: Mapping[str, str]) -> None:
        try:
            self._config = ClientConfig.load_client_connect_config(override_env_vars=dict(env))
        except (RuntimeError, OSError) as error:
            # Further lines would quote the profile file, which may hold a key.
            cause = str(error).partition("\n")[0]
            raise Invalid(Problem("setting_invalid", "TEMPORAL_*", cause)) from None
        if "target_host" not in self._config:
            message = "the temporal engine needs it, as in localhost:7233"
            raise Invalid(Problem("setting_invalid", ADDRESS, message))
        conceal(self._config.get("api_key", ""))
        self.queue = env.get(QUEUE, "").strip() or "fanfold"
        self._client: Client | None = None

    @asynccontextmanager
    async def asking(self) -> AsyncIterator[Client]:
        """Calls within it have a deadline, and fail with Unreachable."""
        try:
            async with asyncio.timeout(REQUEST_TIMEOUT):
                self._client = self._client or await self._connect()
                yield self._client
        except RPCError as error:
            raise self._unreachable(error.status.name) from error
        except TimeoutError as error:
            raise self._unreachable("no answer") from error

    async def _connect(self) -> Client:
        try:
            return await Client.connect(**self._config, runtime=_runtime())
        except (RuntimeError, ValueError) as error:
            log.warning("temporal_connection_failed", cause=str(error))
            raise self._unreachable("no connection") from error

    def _unreachable(self, why: str) -> Unreachable:
        address, namespace = self._config["target_host"], self._config.get("namespace", "default")
        return Unreachable(
            f"Temporal at {address} did not take the request for the namespace {namespace} ({why})"
        )

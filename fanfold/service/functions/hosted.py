"""An `App` whose task hub is the Functions host's, and what it asks the host to call."""

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from azure.durable_functions import DurableFunctionsClient

from fanfold.errors import StoreError
from fanfold.orchestration.engines.durable.engine import DurableEngine
from fanfold.orchestration.engines.protocol import Engine
from fanfold.orchestration.stores.azure.store import open_azure_store
from fanfold.orchestration.stores.protocols import Store
from fanfold.service.app import App
from fanfold.values import as_text

TRIGGER = "trigger"
"""The name of each function's trigger binding."""

_CONTAINER_ROOT = "/home/site/wwwroot"
_HUB_SETTINGS = (
    "rpcBaseUrl",
    "taskHubName",
    "requiredQueryStringParameters",
    "maxGrpcMessageSizeInBytes",
)


@dataclass(frozen=True, slots=True)
class Function:
    name: str
    decorator: str
    """The SDK's decorator for its trigger, which takes `args`."""
    args: Mapping[str, Any]
    handle: Callable[[Any], Awaitable[Any]]
    durable: bool = False
    """Whether it may start or steer runs, and so gets the Durable client binding."""
    retried: bool = False
    """Whether the host is to call it again after an error."""


class HostedApp(App):
    _hub: tuple[str, DurableFunctionsClient] | None = None

    @cached_property
    def store(self) -> Store:
        # Only under `func start` does the folder tell one app from another.
        folder = str(self.root)
        return open_azure_store(self.env, "" if folder == _CONTAINER_ROOT else folder)

    @cached_property
    def engine(self) -> Engine:
        return DurableEngine(self.store, self._client, self._detach)

    @property
    def has_workflows(self) -> bool:
        return bool(self.workflows) or any(each.policy for each in self.catalog.agents.values())

    def attach(self, bound: DurableFunctionsClient) -> None:
        """Keep a client like the binding's. That one closes with its invocation, before a turn
        that outlives it could start its run."""
        settings = as_text({name: getattr(bound, name) for name in _HUB_SETTINGS})
        if not self._hub or self._hub[0] != settings:
            if self._hub:
                self._hub[1].schedule_close()
            self._hub = settings, DurableFunctionsClient(settings)

    def _client(self) -> DurableFunctionsClient:
        if not self._hub:
            raise StoreError("this function has no Durable client binding")
        return self._hub[1]

    async def _detach(self) -> None:
        if hub := vars(self).pop("_hub", None):
            await hub[1].close()

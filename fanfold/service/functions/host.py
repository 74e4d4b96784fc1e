"""What the Functions host gives an app, a task hub and a storage account, and what it calls."""

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from azure.durable_functions import DurableFunctionsClient

from fanfold.errors import StoreError
from fanfold.orchestration.engines.durable.engine import DurableEngine
from fanfold.orchestration.engines.protocol import Engine
from fanfold.orchestration.stores.azure.azure_store import open_azure_store
from fanfold.orchestration.stores.protocols import Store
from fanfold.service import backend
from fanfold.service.app import BaseApp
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


def has_workflows(app: BaseApp) -> bool:
    return bool(app.workflows) or any(agent.policy for agent in app.catalog.agents.values())


def open_store(root: Path, env: Mapping[str, str]) -> Store:
    # Every deployed app has the same folder, so only under `func start` can it name the store.
    folder = "" if str(root) == _CONTAINER_ROOT else str(root)
    return open_azure_store(env, backend.home(root, env), folder)


class Hub:
    """The host's task hub, which is known only from an invocation's Durable client binding."""

    def __init__(self) -> None:
        self._settings = ""
        self._client: DurableFunctionsClient | None = None

    def open_engine(self, root: Path, env: Mapping[str, str], store: Store) -> Engine:
        return DurableEngine(store, self._connected, self._close)

    def attach(self, bound: DurableFunctionsClient) -> None:
        """Make a client of our own: the binding's closes before a long turn starts its run."""
        settings = as_text({name: getattr(bound, name) for name in _HUB_SETTINGS})
        if not self._client or self._settings != settings:
            if self._client:
                self._client.schedule_close()
            self._settings, self._client = settings, DurableFunctionsClient(settings)

    def _connected(self) -> DurableFunctionsClient:
        if not self._client:
            raise StoreError("this function has no Durable client binding")
        return self._client

    async def _close(self) -> None:
        client, self._client = self._client, None
        if client:
            await client.close()

"""A storage account, found from the settings that Azure Functions uses for it."""

import logging
from collections.abc import Iterator, Mapping
from contextlib import AsyncExitStack, contextmanager
from functools import cached_property
from typing import TYPE_CHECKING, Any, TypeVar

from aiohttp import ClientError
from azure.core.exceptions import AzureError, ClientAuthenticationError

from fanfold.errors import StoreError

if TYPE_CHECKING:
    from azure.core.credentials_async import AsyncTokenCredential
    from azure.data.tables.aio import TableClient
    from azure.storage.blob.aio import ContainerClient
    from azure.storage.queue.aio import QueueClient

Client = TypeVar("Client", "TableClient", "ContainerClient", "QueueClient")

# The SDK reports each request at INFO, which on Functions would fill every node's log.
_requests = logging.getLogger("fanfold.azure")
_requests.setLevel(logging.WARNING)

# The defaults wait for minutes. These ride out about ten seconds of outage.
_OPTIONS = {"logger": _requests, "connection_timeout": 10, "read_timeout": 60, "retry_total": 3}
_TABLE_RETRY = {"retry_backoff_factor": 1.5}
_STORAGE_RETRY = {"initial_backoff": 1, "increment_base": 1.5, "random_jitter_range": 1}


class Account:
    """Makes clients, and closes them. Belongs to one event loop."""

    def __init__(self, env: Mapping[str, str], setting: str = "AzureWebJobsStorage") -> None:
        """`setting` holds a connection string, or begins the names of an identity's settings."""
        self._setting = setting
        # The host ignores the case of these names, and Windows changes it.
        self._settings = {name.lower(): value for name, value in env.items()}
        self._opened = AsyncExitStack()

    def table(self, name: str) -> "TableClient":
        from azure.data.tables.aio import TableClient

        return self._client(TableClient, "table", name, _TABLE_RETRY)

    def container(self, name: str) -> "ContainerClient":
        from azure.storage.blob.aio import ContainerClient

        return self._client(ContainerClient, "blob", name, _STORAGE_RETRY)

    def queue(self, name: str, **options: Any) -> "QueueClient":
        from azure.storage.queue.aio import QueueClient

        return self._client(QueueClient, "queue", name, _STORAGE_RETRY | options)

    def _client(
        self, kind: type[Client], service: str, name: str, options: Mapping[str, Any]
    ) -> Client:
        merged: dict[str, Any] = {**_OPTIONS, **options}
        try:
            if connection_string := self._settings.get(self._setting.lower()):
                client = kind.from_connection_string(connection_string, name, **merged)
            else:
                client = kind(self._address(service), name, credential=self._identity, **merged)
        except ValueError:
            # The SDK's message may quote the key.
            message = f"{self._setting} is no connection string or address of a {service} service"
            raise StoreError(message) from None
        self._opened.push_async_callback(client.close)
        return client

    def _part(self, name: str) -> str | None:
        return self._settings.get(f"{self._setting}__{name}".lower())

    def _address(self, service: str) -> str:
        if address := self._part(f"{service}ServiceUri"):
            return address
        if account := self._part("accountName"):
            return f"https://{account}.{service}.core.windows.net"
        raise StoreError(
            f"set {self._setting} to a storage account's connection string, or for a managed "
            f"identity set {self._setting}__accountName or {self._setting}__{service}ServiceUri"
        )

    @cached_property
    def _identity(self) -> "AsyncTokenCredential":
        from azure.identity.aio import DefaultAzureCredential, ManagedIdentityCredential

        client_id = self._part("clientId")
        credential: AsyncTokenCredential
        if resource := self._part("managedIdentityResourceId"):
            # The SDK sends this as it is, so it needs the name that App Service knows.
            credential = ManagedIdentityCredential(identity_config={"mi_res_id": resource})
        elif (self._part("credential") or "").lower() == "managedidentity":
            credential = ManagedIdentityCredential(client_id=client_id)
        else:
            client_id = client_id or self._settings.get("azure_client_id")
            credential = DefaultAzureCredential(managed_identity_client_id=client_id)
        self._opened.push_async_callback(credential.close)
        return credential

    @contextmanager
    def errors(self) -> Iterator[None]:
        """Raise StoreError for the SDK's errors, whose text may hold a signed address."""
        try:
            yield
        except (AzureError, ClientError, TimeoutError) as error:
            status = getattr(error, "status_code", None)
            code = getattr(error, "error_code", None)
            cause = f"{status} {getattr(code, 'value', code)}" if status else type(error).__name__
            if status in (401, 403) or isinstance(error, ClientAuthenticationError):
                remedy = "check its key, or the identity's Storage Data Contributor roles"
            else:
                remedy = "check that it exists and can be reached"
            message = f"cannot use the storage account of {self._setting}: {cause}; {remedy}"
            raise StoreError(message) from None

    async def close(self) -> None:
        await self._opened.aclose()

"""Where reports are kept: in a folder, or in the app's storage account if it has one."""

import asyncio
import os
import uuid
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import Any

from fanfold import WorkflowTerminalError

REPORTS = Path(__file__).resolve().parent.parent / "reports"
CONTAINER = "reports"
STORAGE_SETTINGS = ("", "__accountName", "__blobServiceUri")


async def read_report(name: str) -> bytes:
    """It is empty if there is none yet."""
    if not _has_storage():
        return await asyncio.to_thread(_from_file, name)
    from azure.core.exceptions import ResourceNotFoundError

    async with _container() as container:
        with suppress(ResourceNotFoundError):
            return bytes(await (await container.download_blob(name)).readall())
    return b""


async def write_report(name: str, page: bytes) -> str:
    """Returns where it is."""
    return await (
        _to_blob(name, page) if _has_storage() else asyncio.to_thread(_to_file, name, page)
    )


def _path(name: str) -> Path:
    path = (REPORTS / name).resolve()
    if not path.is_relative_to(REPORTS.resolve()):
        raise WorkflowTerminalError("destination_outside", f"{name} is a link out of {REPORTS}")
    return path


def _from_file(name: str) -> bytes:
    return path.read_bytes() if (path := _path(name)).is_file() else b""


def _to_file(name: str, page: bytes) -> str:
    path = _path(name)
    path.parent.mkdir(parents=True, exist_ok=True)
    # A reader sees the old report or the new one, never half of either.
    draft = path.with_name(f".{uuid.uuid4().hex}")
    draft.write_bytes(page)
    draft.replace(path)
    return str(path)


def _storage(suffix: str = "") -> str:
    """A setting of the app's storage account. The Functions host ignores the case of its name."""
    wanted = f"AzureWebJobsStorage{suffix}".lower()
    return next((value.strip() for name, value in os.environ.items() if name.lower() == wanted), "")


def _has_storage() -> bool:
    """`UseDevelopmentStorage=true` keeps the queue local, so it keeps the report local too."""
    given = (_storage(suffix).rstrip(";").lower() for suffix in STORAGE_SETTINGS)
    return any(value and value != "usedevelopmentstorage=true" for value in given)


async def _to_blob(name: str, page: bytes) -> str:
    from azure.core.exceptions import ResourceExistsError
    from azure.storage.blob import ContentSettings

    html = ContentSettings(content_type="text/html; charset=utf-8")
    async with _container() as container:
        with suppress(ResourceExistsError):
            await container.create_container()
        blob = await container.upload_blob(name, page, overwrite=True, content_settings=html)
    return blob.url.partition("?")[0]  # The query may hold a SAS token.


@asynccontextmanager
async def _container() -> AsyncIterator[Any]:
    from azure.core.exceptions import AzureError

    try:
        async with _client() as client:
            yield client
    except (AzureError, ValueError) as error:
        # The SDK's own message may quote a key or a signed address.
        cause = getattr(error, "error_code", None) or type(error).__name__
        raise WorkflowTerminalError("report_not_stored", f"Azure Storage: {cause}") from None


@asynccontextmanager
async def _client() -> AsyncIterator[Any]:
    from azure.identity.aio import DefaultAzureCredential
    from azure.storage.blob.aio import ContainerClient

    if connection_string := _storage():
        async with ContainerClient.from_connection_string(connection_string, CONTAINER) as client:
            yield client
        return
    address = f"https://{_storage('__accountName')}.blob.core.windows.net"
    client_id = _storage("__clientId") or os.environ.get("AZURE_CLIENT_ID")
    async with (
        DefaultAzureCredential(managed_identity_client_id=client_id) as identity,
        ContainerClient(_storage("__blobServiceUri") or address, CONTAINER, identity) as client,
    ):
        yield client

"""Azure bearer tokens, for providers and MCP servers that take no key."""

import asyncio
import time
from collections.abc import Mapping
from typing import TYPE_CHECKING

from fanfold.codes import Code
from fanfold.errors import Failure
from fanfold.logs import conceal, log

if TYPE_CHECKING:
    from azure.core.credentials import AccessToken
    from azure.core.credentials_async import AsyncTokenCredential

RENEW_SECONDS = 120


class Identity:
    """Keeps its token: some credentials start a process for each one."""

    def __init__(self, scope: str, env: Mapping[str, str], client_id: str | None = None) -> None:
        self._scope = scope
        self._client_id = client_id or env.get("AZURE_CLIENT_ID")
        self._credential: AsyncTokenCredential | None = None
        self._token: AccessToken | None = None
        self._lock = asyncio.Lock()

    async def token(self) -> str:
        async with self._lock:
            if not self._token or self._token.expires_on < time.time() + RENEW_SECONDS:
                self._token = await self._fetch()
                conceal(self._token.token)
            return self._token.token

    async def _fetch(self) -> "AccessToken":
        try:
            from azure.identity.aio import DefaultAzureCredential

            self._credential = self._credential or DefaultAzureCredential(
                managed_identity_client_id=self._client_id
            )
            return await self._credential.get_token(self._scope)
        except Exception as error:
            log.error("identity_failed", scope=self._scope, error=repr(error))
            message = "No Azure token could be had. Run `az login`, or assign a managed identity."
            raise Failure(Code.IDENTITY_FAILED, message) from None

    async def close(self) -> None:
        if self._credential:
            await self._credential.close()

"""The connections to a provider, shared by all its models.

This is aiohttp, as under the OpenAI SDK, without the SDK's layers above it: they build every URL
and header anew for each request, which takes half the CPU of a call.
"""

from collections.abc import AsyncIterator
from urllib.parse import quote
from urllib.request import getproxies, proxy_bypass

import aiohttp
import httpx2
from yarl import URL

from fanfold import limits
from fanfold.specialists.models.providers import Provider

CONNECT_SECONDS = 5


class Transport:
    def __init__(self, provider: Provider) -> None:
        self.provider = provider
        self._session: aiohttp.ClientSession | None = None
        base = URL(provider.url)
        # Few of Azure's dated versions have this route; v1 always does.
        route = "v1/responses" if provider.api_version else "responses"
        self.responses_url = (base / route).with_query(base.query)

    def url(self, model: str) -> URL:
        base, version = URL(self.provider.url), self.provider.api_version
        if not version:
            return (base / "chat/completions").with_query(base.query)
        route = f"deployments/{quote(model, safe='')}/chat/completions"
        return base.joinpath(route, encoded=True).with_query({"api-version": version})

    async def post(self, url: URL, body: bytes) -> aiohttp.ClientResponse:
        self._session = self._session or self._connect()
        identity = self.provider.identity
        headers = {"Authorization": f"Bearer {await identity.token()}"} if identity else None
        # A redirect could carry the key to another host.
        return await self._session.post(url, data=body, headers=headers, allow_redirects=False)

    async def close(self) -> None:
        if self._session:
            await self._session.close()
        if self.provider.identity:
            await self.provider.identity.close()

    def _connect(self) -> aiohttp.ClientSession:
        url = URL(self.provider.url)
        direct = url.host in ("localhost", "127.0.0.1", "::1") or proxy_bypass(url.host or "")
        tls = httpx2.create_ssl_context() if url.scheme == "https" else True
        # The limiter bounds connections, and the turn's clock bounds the wait for a reply.
        return aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0, ssl=tls),
            timeout=aiohttp.ClientTimeout(sock_connect=CONNECT_SECONDS),
            headers={"Content-Type": "application/json", **self.provider.headers},
            cookie_jar=aiohttp.DummyCookieJar(),
            proxy=None if direct else getproxies().get(url.scheme),
            read_bufsize=limits.MB,  # It also bounds one line of a stream.
        )


async def events(response: aiohttp.ClientResponse) -> AsyncIterator[bytes]:
    """The chunks of a streamed completion, each of which is one `data:` line."""
    async for line in response.content:
        if line.startswith(b"data:") and (data := line[5:].strip()) not in (b"", b"[DONE]"):
            yield data

"""Providers' Batch APIs, behind one interface. No provider's create is idempotent."""

from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import asynccontextmanager
from typing import IO, Any, Literal, NamedTuple
from urllib.parse import urlsplit, urlunsplit

import aiohttp
from tenacity import retry, retry_if_exception_type, stop_after_attempt, wait_exponential_jitter

from fanfold.errors import FanfoldError
from fanfold.logs import log
from fanfold.specialists.models.provider_errors import Retryable, interpret
from fanfold.specialists.models.request import Payload
from fanfold.specialists.models.transport import Transport
from fanfold.values import decode_leniently

SILENCE_SECONDS = 120

Ending = Literal["ended", "cancelled", "full", "failed"]
"""A batch that has `ended` may have expired. One is `full` if the provider's queue had no room."""

retried = retry(
    retry=retry_if_exception_type(Retryable),
    stop=stop_after_attempt(3),
    wait=wait_exponential_jitter(0.5),
    reraise=True,
)


class Gone(FanfoldError):
    """The provider no longer has the batch or the file."""


class QueueFull(FanfoldError):
    """The provider has as many tokens in its queue as it takes."""


class NotYetKnown(FanfoldError):
    """A batch that may be the one that is sought will show its ids only once it has ended."""


class Progress(NamedTuple):
    done: int
    ending: Ending | None


class BatchApi(ABC):
    path: str
    most_lines: int
    most_bytes = 100_000_000
    """Providers take twice that, but the upload should not be long."""

    def __init__(self, transport: Transport, url: str, headers: dict[str, str]) -> None:
        self._transport = transport
        self._url = urlsplit(url)
        self._headers = headers

    @abstractmethod
    def line(self, id: str, body: Payload) -> bytes: ...

    @abstractmethod
    async def upload(self, name: str, lines: IO[bytes]) -> str:
        """Do all that comes before `create`, and costs nothing."""

    @abstractmethod
    async def create(self, name: str, lines: IO[bytes], upload: str) -> str:
        """The batch's id. After a `Retryable`, the batch may or may not exist."""

    @abstractmethod
    async def find(self, name: str, lines: int, since: float) -> str | None:
        """The id of the batch whose lines' ids begin with `name`. Raises NotYetKnown."""

    @abstractmethod
    async def progress(self, id: str) -> Progress: ...

    @abstractmethod
    def results(self, id: str) -> AsyncIterator[tuple[str, Payload]]:
        """The id and the reply of each line that was answered, in any order."""

    @abstractmethod
    async def cancel(self, id: str) -> None: ...

    @abstractmethod
    async def delete(self, name: str, id: str | None) -> None:
        """Delete what was uploaded, and the results."""

    async def check(self) -> None:
        """Raise unless the key may list batches."""
        await self._get(self.path, limit=1)

    @asynccontextmanager
    async def _open(
        self, method: str, path: str, **more: Any
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        url = urlunsplit(self._url._replace(path=self._url.path.rstrip("/") + path))
        headers = self._headers | more.pop("headers", {})
        timeout = aiohttp.ClientTimeout(sock_connect=10, sock_read=SILENCE_SECONDS)
        try:
            async with await self._transport.open(
                method, url, headers, timeout=timeout, **more
            ) as response:
                if response.status >= 300:
                    raise await _error(response)
                yield response
        except (aiohttp.ClientError, OSError) as error:
            log.warning("batch_request", path=path, error=f"{type(error).__name__}: {error}")
            raise Retryable("The connection to the provider failed.") from None

    async def _json(self, method: str, path: str, **more: Any) -> Any:
        async with self._open(method, path, **more) as response:
            return _decoded(await response.read() or b"{}")

    @retried
    async def _get(self, path: str, **params: Any) -> Any:
        return await self._json("GET", path, params=params)

    async def _lines(self, path: str) -> AsyncGenerator[Any, None]:
        async with self._open("GET", path) as response:
            async for line in response.content:
                if line.strip():
                    yield _decoded(line)

    async def _listed(self, path: str, after: str) -> AsyncIterator[Payload]:
        """Newest first. `after` is what the provider calls its cursor."""
        params: dict[str, Any] = {"limit": 100}
        while True:
            page = await self._get(path, **params)
            for each in page["data"]:
                yield each
            if not (page.get("has_more") and page["data"]):
                return
            params[after] = page["data"][-1]["id"]


def _decoded(body: bytes) -> Any:
    try:
        return decode_leniently(body)
    except ValueError:
        raise Retryable("The provider's reply was not whole.") from None


async def _error(response: aiohttp.ClientResponse) -> Exception:
    words = await response.text(errors="replace")
    log.warning("batch_request", path=response.url.path, status=response.status, error=words)
    if response.status == 404:
        return Gone("The provider has no such batch, or no Batch API.")
    if "token_limit_exceeded" in words:
        return QueueFull()
    return interpret(response.status, words, response.headers)

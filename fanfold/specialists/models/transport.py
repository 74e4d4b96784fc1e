"""The HTTP transport under every provider's SDK.

The SDKs take keys and headers from `os.environ` by themselves, read only the errors that come with
an error status, and trust a reply to have their provider's exact shape. Doing this part for them
gives all providers one rule for credentials and one meaning for errors.
"""

import socket
from collections.abc import AsyncIterator, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import aiohttp
import httpx2

from fanfold import limits
from fanfold.specialists.identity import Identity
from fanfold.specialists.models.exchange import Exchange, current_exchange
from fanfold.specialists.models.provider_errors import (
    NoCapacity,
    Retryable,
    Unexplained,
    Unreachable,
    error_in,
    interpret,
    lacks_capacity,
)
from fanfold.specialists.models.providers import Endpoint
from fanfold.specialists.models.request import Payload
from fanfold.values import decode_leniently, encode

CONNECT_SECONDS = 5
KEEP_ALIVE_SECONDS = 60

_PASSED_ON = {b"accept", b"content-type", b"user-agent", b"anthropic-version", b"anthropic-beta"}
_REQUEST_IDS = ("x-request-id", "request-id", "apim-request-id", "x-amzn-requestid")
_JSON = [(b"content-type", b"application/json")]


class Transport(httpx2.AsyncClient):
    """The SDKs' HTTP client. It sends on aiohttp, which is far cheaper with many connections.

    It raises a Failure for any error, and hands the SDK only what the exchange has normalized.
    """

    def __init__(self, endpoint: Endpoint, env: Mapping[str, str]) -> None:
        # The empty transport saves building a connection pool that `send` would never use.
        super().__init__(transport=httpx2.AsyncBaseTransport(), trust_env=False)
        self.reached = False
        """Whether anything has answered at the URL. If so, a later silence is an outage."""
        self._endpoint = endpoint
        self._identity = Identity(endpoint.scope, env) if endpoint.scope else None
        self._session: aiohttp.ClientSession | None = None

    def build_request(self, method: str, url: httpx2.URL | str, **parts: Any) -> httpx2.Request:
        """This client has no headers, cookies or timeout of its own to merge in."""
        parts.pop("timeout", None)
        return httpx2.Request(method, url, **parts)

    async def send(self, request: httpx2.Request, **_: Any) -> httpx2.Response:
        exchange = current_exchange.get()
        content = exchange.body(request.content)
        with _errors(exchange):
            if exchange.offline:
                payload = exchange.offline(content)
            else:
                response = await self.open(
                    "POST", str(request.url), _headers(request), data=content
                )
                self.reached = True
                exchange.identify(*map(response.headers.get, _REQUEST_IDS))
                if response.status == 200 and response.content_type == "text/event-stream":
                    return httpx2.Response(200, request=request, stream=_Events(response, exchange))
                async with response:
                    payload = _read(await response.read(), response, exchange)
            if exchange.request.on_text:
                # Some servers answer a request for a stream with one whole reply.
                body = _event(exchange.normalize_response(exchange.as_event(payload)))
            else:
                exchange.payload = payload
                body = encode(exchange.normalize_response(payload))
            return httpx2.Response(200, request=request, headers=_JSON, content=body)

    async def aclose(self) -> None:
        if self._session:
            await self._session.close()
        if self._identity:
            await self._identity.close()

    async def open(
        self, method: str, url: str, headers: dict[str, str], **more: Any
    ) -> aiohttp.ClientResponse:
        """Send any request to the endpoint, with its credential."""
        self._session = self._session or self._connect(url.partition(":")[0])
        if self._identity:
            headers = headers | {"Authorization": f"Bearer {await self._identity.token()}"}
        # A redirect could carry the key to another host.
        return await self._session.request(
            method, url, headers=headers, allow_redirects=False, **more
        )

    def _connect(self, scheme: str) -> aiohttp.ClientSession:
        tls = httpx2.create_ssl_context() if scheme == "https" else True
        # The limiter bounds connections, and the turn's clock bounds the wait for a reply.
        return aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0, ssl=tls, socket_factory=_kept_alive),
            timeout=aiohttp.ClientTimeout(sock_connect=CONNECT_SECONDS),
            headers=self._endpoint.headers,
            cookie_jar=aiohttp.DummyCookieJar(),
            proxy=self._endpoint.proxy,
            read_bufsize=limits.MB,  # It also bounds one line of a stream.
        )


class _Events(httpx2.AsyncByteStream):
    def __init__(self, response: aiohttp.ClientResponse, exchange: Exchange) -> None:
        self._response = response
        self._exchange = exchange

    async def __aiter__(self) -> AsyncIterator[bytes]:
        response, exchange, stray = self._response, self._exchange, b""
        with _errors(exchange):
            async for line in response.content:
                if line.startswith(b"data:"):
                    if (data := line[5:].strip()) not in (b"", b"[DONE]"):
                        yield _event(exchange.normalize_response(_read(data, response, exchange)))
                elif stray or line.startswith(b"{"):
                    stray += line
            # Gemini ends a stream that failed with bare JSON, outside any event.
            if stray:
                _read(stray, response, exchange)

    async def aclose(self) -> None:
        self._response.release()


def _headers(request: httpx2.Request) -> dict[str, str]:
    return {k.decode(): v.decode() for k, v in request.headers.raw if k.lower() in _PASSED_ON}


def _kept_alive(address: aiohttp.AddrInfoType) -> socket.socket:
    """A reply that is not streamed leaves its connection silent, and routers drop such ones."""
    made = socket.socket(*address[:3])
    made.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, True)
    # The system's default is two hours. macOS has another name for the option.
    for name in ("TCP_KEEPIDLE", "TCP_KEEPALIVE", "TCP_KEEPINTVL"):
        if hasattr(socket, name):
            made.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), KEEP_ALIVE_SECONDS)
    return made


def _read(body: bytes, response: aiohttp.ClientResponse, exchange: Exchange) -> Payload:
    """The JSON object in a body or an event, unless it is an error."""
    payload: Any
    try:
        payload = decode_leniently(body)
    except (ValueError, RecursionError):
        payload = body.decode(errors="replace")
    error = error_in(payload) if response.status == 200 else payload
    if error or response.status != 200:
        exchange.entry.update(status=response.status, error=body.decode(errors="replace"))
        if exchange.request.tier == "flex" and lacks_capacity(response.status, error):
            raise NoCapacity
        raise interpret(response.status, error, response.headers)
    if not isinstance(payload, dict):
        exchange.entry["error"] = body.decode(errors="replace")
        raise Unexplained("The reply was not a model's. Check the provider's URL.")
    return payload


def _event(payload: Payload | None) -> bytes:
    if payload is None:
        return b""
    name = f"event: {payload['type']}\n" if "type" in payload else ""
    return b"%sdata: %s\n\n" % (name.encode(), encode(payload))


@contextmanager
def _errors(exchange: Exchange) -> Iterator[None]:
    try:
        yield
    except (aiohttp.ClientError, OSError) as error:
        exchange.entry["error"] = f"{type(error).__name__}: {error}"
        silent = isinstance(error, aiohttp.ClientConnectorError | aiohttp.ConnectionTimeoutError)
        kind = Unreachable if silent else Retryable
        raise kind("The connection to the provider failed.") from None

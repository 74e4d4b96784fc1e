"""`web_request`: HTTP for a model that reads untrusted text, so to public addresses only."""

import asyncio
import socket
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import replace
from functools import cache
from ipaddress import IPv6Address, ip_address, ip_network
from ssl import SSLContext
from typing import Any, Literal

import httpx2

from fanfold.logs import log
from fanfold.specialists.catalog import ChatTool, WebRequest
from fanfold.specialists.tools.builtin import builtin
from fanfold.specialists.turn import current_turn
from fanfold.values import decode, encode

Method = Literal["GET", "POST", "PUT", "PATCH", "DELETE", "HEAD", "OPTIONS"]
Resolver = Callable[[str], Awaitable[list[str]]]

_NOT_SENT = {
    *("host", "content-length", "accept-encoding", "connection", "keep-alive", "te", "trailer"),
    *("transfer-encoding", "upgrade", "proxy-authorization", "proxy-connection", "expect"),
}
_NOT_SHOWN = {
    *("set-cookie", "set-cookie2", "cookie", "authorization", "authentication-info"),
    *("www-authenticate", "proxy-authenticate", "proxy-authorization"),
}
_TEXT_TYPES = ("json", "xml", "javascript", "yaml", "x-www-form-urlencoded")
_NOT_PUBLIC = [
    ip_network("168.63.129.16"),  # Azure's platform address, which looks like any other.
    ip_network("192.0.0.0/24"),
    # These carry an IPv4 address inside: 6to4 and Teredo.
    ip_network("2002::/16"),
    ip_network("2001::/32"),
]
_GLOBAL_UNICAST = ip_network("2000::/3")


class _Refused(Exception):
    """A request that is not allowed. The message is written for the model."""


async def _resolve(host: str) -> list[str]:
    found = await asyncio.get_running_loop().getaddrinfo(host, None, type=socket.SOCK_STREAM)
    return [str(address[0]) for *_, address in sorted(found, key=lambda each: each[0])]


@cache
def _tls() -> SSLContext:
    return httpx2.create_ssl_context()


def _transport() -> httpx2.AsyncBaseTransport:
    # Each request gets its own: a pool keyed by address would reuse a connection verified for
    # another host. A bare transport also follows no redirect, keeps no cookie and uses no proxy.
    return httpx2.AsyncHTTPTransport(verify=_tls())


def tool(
    config: WebRequest,
    resolve: Resolver = _resolve,
    transport: Callable[[], httpx2.AsyncBaseTransport] = _transport,
) -> ChatTool:
    async def web_request(
        url: str,
        method: Method = "GET",
        headers: dict[str, str] | None = None,
        query: dict[str, str] | None = None,
        body: str | None = None,
        json: Any = None,
    ) -> dict[str, Any]:
        if method not in ("GET", "HEAD") and (turn := current_turn.get(None)):
            turn.check_may_act(f"web_request's {method}")
        try:
            async with asyncio.timeout(config.timeout_seconds):
                target = httpx2.URL(url)
                target = target.copy_merge_params(query) if query else target
                request = _request(config, method, target, headers or {}, body, json)
                # Connect to the address that was checked: a second lookup could give another.
                request.url = target.copy_with(host=await _address(config, target, resolve))
                async with transport() as link:
                    response = await link.handle_async_request(request)
                    return await _result(config, method, target, response)
        except _Refused as refusal:
            error, cause = str(refusal), ""
        except TimeoutError:
            error, cause = f"There was no answer within {config.timeout_seconds:g} s.", ""
        except (httpx2.InvalidURL, UnicodeError) as invalid:
            error, cause = "The URL or a header is not valid.", repr(invalid)
        except (httpx2.HTTPError, OSError) as failed:
            error, cause = "The request failed.", repr(failed)
        log.info("web_request_failed", error=error, cause=cause)
        return {"error": error}

    hosts = ", ".join(config.allowed_hosts) if config.allowed_hosts is not None else "public hosts"
    made = builtin(
        "web_request",
        f"Make one HTTP request. Redirects are not followed. Allowed: {hosts}.",
        web_request,
        body="A text body. Not together with json.",
        json="A JSON body.",
    )
    return replace(made, read_only=True)  # It checks each request's method itself.


def _request(
    config: WebRequest,
    method: Method,
    url: httpx2.URL,
    headers: dict[str, str],
    body: str | None,
    json: Any,
) -> httpx2.Request:
    if body is not None and json is not None:
        raise _Refused("Give body or json, not both.")
    content = (body or "").encode() if json is None else encode(json)
    if len(content) > config.max_request_bytes:
        raise _Refused(f"The body is larger than {config.max_request_bytes:,} bytes.")
    if not all(text.isprintable() for header in headers.items() for text in header):
        raise _Refused("A header holds a control character.")
    # Compression is declined, so that max_response_bytes bounds memory too.
    sent = {"user-agent": "fanfold", "accept-encoding": "identity"}
    if json is not None:
        sent["content-type"] = "application/json"
    normalized = {name.strip().lower(): value for name, value in headers.items()}
    sent |= {name: value for name, value in normalized.items() if name not in _NOT_SENT}
    extensions = {"sni_hostname": url.raw_host.decode()}
    return httpx2.Request(method, url, headers=sent, content=content, extensions=extensions)


async def _address(config: WebRequest, url: httpx2.URL, resolve: Resolver) -> str:
    schemes = ("https",) if config.require_https else ("https", "http")
    host = url.raw_host.decode().rstrip(".")
    if url.scheme not in schemes or not host:
        raise _Refused(f"The URL must be absolute, with the scheme {' or '.join(schemes)}.")
    if not 0 <= (url.port or 0) < 2**16:
        raise _Refused("The port is not valid.")
    if url.userinfo:
        raise _Refused("The URL may not hold a user name or password.")
    if config.allowed_hosts is not None:
        allowed = {each.lower().rstrip(".") for each in config.allowed_hosts}
        if not allowed & {host, url.host}:
            raise _Refused("That host is not in allowed_hosts.")
    try:
        addresses = [str(ip_address(host))]
    except ValueError:
        # No top-level domain starts with a digit; 0x7f.1 and 2130706433 do.
        if host.rpartition(".")[2][:1].isdigit():
            raise _Refused("Write an IP address in its usual form.") from None
        addresses = await resolve(host)
    if not addresses or not all(map(_is_public, addresses)):
        raise _Refused("That host is not a public address.")
    return addresses[0]


def _is_public(text: str) -> bool:
    address = ip_address(text)
    if isinstance(address, IPv6Address) and address not in _GLOBAL_UNICAST:
        return False
    special = address.is_multicast or any(address in network for network in _NOT_PUBLIC)
    return address.is_global and not special


async def _result(
    config: WebRequest, method: Method, url: httpx2.URL, response: httpx2.Response
) -> dict[str, Any]:
    data = bytearray()
    async for chunk in response.aiter_raw():
        data += chunk
        if len(data) > config.max_response_bytes:
            break
    truncated = len(data) > config.max_response_bytes
    del data[config.max_response_bytes :]
    headers = response.headers
    content_type = headers.get("content-type", "")
    media = content_type.partition(";")[0].strip().lower()
    result = {
        "status": response.status_code,
        "url": str(url.copy_with(query=None, fragment=None)),
        "content_type": content_type,
        "redirect_count": 0,
        "response_headers": {name: headers[name] for name in headers if name not in _NOT_SHOWN},
        "body": None,
        "body_truncated": truncated,
        "body_omitted_reason": None,
    }
    if method == "HEAD":
        return result | {"body_omitted_reason": "head"}
    is_text = not media or media.startswith("text/") or media.endswith(_TEXT_TYPES)
    if not is_text or headers.get("content-encoding", "identity") != "identity":
        return result | {"body_omitted_reason": "binary", "response_bytes": len(data)}
    text = data.decode(response.encoding or "utf-8", errors="replace")
    if media.endswith("json") and not truncated:
        with suppress(ValueError, RecursionError):
            return result | {"body": decode(text)}
    return result | {"body": text}

"""The resolver and the transport are fakes: nothing here opens a connection."""

import asyncio
import json

import httpx2
import pytest

from fanfold.specialists.catalog import WebRequest
from fanfold.specialists.tools import web_request
from fanfold.testing import Call

PUBLIC = "93.184.215.14"


async def fetch(url="https://example.test/", *, to=(PUBLIC,), reply=None, config=None, **arguments):
    sent = []
    status, headers, body = reply or (200, {}, b"ok")

    async def resolve(_):
        return list(to)

    async def respond(request):
        sent.append(request)
        await asyncio.sleep(60 if body is None else 0)
        return httpx2.Response(status, headers=headers, stream=httpx2.ByteStream(body))

    tool = web_request.tool(
        WebRequest(**config or {}), resolve, lambda: httpx2.MockTransport(respond)
    )
    args, _ = tool.handler.bind({"url": url, **arguments})
    return await tool.handler.function(*args), sent


async def test_a_request_goes_to_the_checked_address_under_the_hosts_name():
    result, [request] = await fetch(
        "https://Example.test:8443/a?key=1",
        method="POST",
        query={"q": "x y"},
        json={"a": 1},
        headers={"Host": "other", "Content-Length": "1", "Connection": "x", "X-Id": "7"},
        reply=(201, {"content-type": "application/json", "set-cookie": "a=b"}, b'{"id": 1}'),
        config={"allowed_hosts": ("example.test",)},
    )
    assert str(request.url) == f"https://{PUBLIC}:8443/a?key=1&q=x+y"
    assert request.extensions["sni_hostname"] == "example.test"
    headers = [request.headers.get(n) for n in ("host", "content-length", "connection", "x-id")]
    assert headers == ["example.test:8443", "7", None, "7"]
    assert result == {
        "status": 201,
        "url": "https://example.test:8443/a",
        "content_type": "application/json",
        "redirect_count": 0,
        "response_headers": {"content-type": "application/json"},
        "body": {"id": 1},
        "body_truncated": False,
        "body_omitted_reason": None,
    }


@pytest.mark.parametrize(
    "address",
    [
        *("127.0.0.1", "10.0.0.1", "169.254.0.1", "100.64.0.1", "0.0.0.0", "224.0.0.1"),
        *("::1", "fd00::1", "fe80::1", "::ffff:10.0.0.1", "64:ff9b::a00:1", "2002:a00:1::"),
    ],
)
async def test_one_private_address_is_enough_to_refuse_even_an_allowed_host(address):
    result, sent = await fetch(to=(PUBLIC, address), config={"allowed_hosts": ("example.test",)})
    assert (result, sent) == ({"error": "That host is not a public address."}, [])


@pytest.mark.parametrize(
    "arguments",
    [
        *({"url": f"https://{host}/"} for host in ("10.0.0.1", "[::1]", "167772161", "0xa.1")),
        {"url": "https://012.0.0.1/"},
        {"url": "https://user@example.test/"},
        {"url": "http://example.test/"},
        {"url": "ftp://example.test/", "config": {"require_https": False}},
        {"url": "example.test"},
        {"url": "https://example.test:99999/"},
        {"url": "https://sub.example.test/", "config": {"allowed_hosts": ("example.test",)}},
        {"config": {"allowed_hosts": ()}},
        {"body": "a", "json": {}},
        {"body": "abc", "config": {"max_request_bytes": 2}},
        {"headers": {"a": "b\r\nc: d"}},
    ],
)
async def test_a_request_that_breaks_a_rule_is_never_sent(arguments):
    result, sent = await fetch(**arguments)
    assert (list(result), sent) == (["error"], [])


async def test_a_redirect_is_reported_and_not_followed():
    result, sent = await fetch(reply=(302, {"location": "https://other.test/"}, b""))
    assert (result["status"], len(sent)) == (302, 1)


async def test_a_body_is_bounded_and_only_text_is_shown():
    cut, _ = await fetch(reply=(200, {}, b"abcdef"), config={"max_response_bytes": 4})
    assert (cut["body"], cut["body_truncated"]) == ("abcd", True)
    image, _ = await fetch(reply=(200, {"content-type": "image/png"}, b"\x89PNG"))
    assert (image["body_omitted_reason"], image["response_bytes"]) == ("binary", 4)
    head, _ = await fetch(method="HEAD")
    assert (head["body"], head["body_omitted_reason"]) == (None, "head")
    slow, _ = await fetch(reply=(200, {}, None), config={"timeout_seconds": 0.01})
    assert slow == {"error": "There was no answer within 0.01 s."}


async def test_an_agent_has_the_tool_once_the_app_turns_it_on(rig):
    app = rig(
        lambda r: r.tool_results[0] if r.tool_results else Call("web_request", url="no-scheme"),
        files={"agents.config.yaml": "system_tools: {web_request: true}"},
    )
    assert "must be absolute" in json.loads((await app.ask())["text"])["error"]
    [tool] = app.model.requests[0].body["tools"]
    assert "json" in tool["function"]["parameters"]["properties"]

"""The sample app, served for the official client on each transport and protocol version."""

import json
import shutil
import sys
from contextlib import asynccontextmanager
from pathlib import Path

import httpx2
import pytest
from mcp import Client, StdioServerParameters, types
from mcp.client.streamable_http import streamable_http_client

from fanfold import App
from fanfold.service.http.server import serving
from tests.selection import slow
from tests.support import ROOT, until

SAMPLE = ROOT / "samples" / "mcp-workflows"
KEY, ADMIN_KEY = "key-for-callers", "key-for-the-admin"
MODES = {"2025-11-25": "legacy", "2026-07-28": "auto"}
*OLDER, NEWEST = MODES
RELEASE = {"version": "2.4.0", "changes": ["Add export", "Fix login"]}
APPROVE = {"approved": True}


class Site:
    def __init__(self, root, env):
        self.root = root
        self.env = env | {"FANFOLD_KEY": KEY, "FANFOLD_ADMIN_KEY": ADMIN_KEY}

    def write(self, name, text):
        (self.root / name).write_text(text, encoding="utf-8")

    def workflow(self, name, *tasks, **keys):
        self.write(f"workflows/{name}.json", json.dumps({"mcp": True, "tasks": tasks} | keys))

    @property
    def published(self):
        return sorted(file.name for file in self.root.glob("published/*"))

    @asynccontextmanager
    async def served(self):
        """Entering it again is a restart."""
        async with App(self.root, env=self.env) as self.app, serving(self.app) as (self.server, _):
            await until(lambda: self.server.started)
            async with self.http({"x-functions-key": KEY}) as self.web:
                yield self

    def http(self, headers):
        return httpx2.AsyncClient(
            base_url=self.server.url, headers=headers, timeout=30, trust_env=False, verify=False
        )

    @asynccontextmanager
    async def client(self, version="2026-07-28", key=KEY, **options):
        async with self.http({"authorization": f"Bearer {key}"}) as http:
            transport = streamable_http_client(self.server.mcp_url, http_client=http)
            async with Client(transport, mode=MODES[version], **options) as client:
                assert client.protocol_version == version
                yield client

    @asynccontextmanager
    async def session(self, transport="http", version="2026-07-28", **options):
        """A new server, and a client of it."""
        if transport == "http":
            async with self.served(), self.client(version, **options) as client:
                yield client
            return
        command = StdioServerParameters(
            command=str(Path(sys.executable).with_name("fanfold")),
            args=["mcp", "--app", str(self.root)],
            env=self.env,
        )
        async with Client(command, mode=MODES[version], **options) as client:
            assert client.protocol_version == version
            yield client


@pytest.fixture
def site(tmp_path, model):
    ignored = shutil.ignore_patterns(".fanfold", ".env", "published")
    return Site(shutil.copytree(SAMPLE, tmp_path / "app", ignore=ignored), model.env)


@pytest.fixture(params=[NEWEST, *slow(*OLDER)])
def version(request):
    return request.param


async def text(client, tool, arguments, **how):
    result = await client.call_tool(tool, arguments, **how)
    [content] = result.content
    assert not result.is_error, content.text
    return content.text


async def said(client, tool, arguments, **how):
    return json.loads(await text(client, tool, arguments, **how))


async def refused(client, tool, arguments):
    result = await client.call_tool(tool, arguments)
    assert result.is_error, result.content
    return result.structured_content["error"]


def answering(waiting, response):
    [request] = waiting["pending"]
    ids = {"workflow_id": waiting["workflow_id"], "request_id": request["request_id"]}
    return ids | {"response": response}


class Person:
    """Fills in each form with the next of `answers`. None declines."""

    def __init__(self, *answers):
        self.answers, self.forms = list(answers), []

    async def __call__(self, context, form):
        self.forms.append(form)
        content = self.answers.pop(0)
        return types.ElicitResult(action="accept" if content else "decline", content=content)

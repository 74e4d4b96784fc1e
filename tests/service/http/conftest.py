import asyncio
import json
import os
import re
import sys
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path

import httpx2
import pytest

from fanfold import App
from fanfold.service.http.server import serving
from fanfold.testing import Call
from tests.support import until, write_app

KEY, ADMIN_KEY = "key-for-callers", "key-for-the-admin"
KEYS = {"FANFOLD_KEY": KEY, "FANFOLD_ADMIN_KEY": ADMIN_KEY}
CHAT = "builtin_endpoints: true\n"


class Site:
    """A served app, with clients for a session (`user`) and for the operator (`admin`)."""

    def __init__(self, app, server, stack):
        self.app, self.url, self.origin, self._stack = app, server.url, server.origin, stack
        self.user, self.admin = self.client(KEY, "session-a"), self.client(ADMIN_KEY)

    def client(self, key=None, session=None):
        headers = {"x-functions-key": key, "x-ms-session-id": session}
        headers = {name: value for name, value in headers.items() if value}
        client = httpx2.AsyncClient(
            base_url=self.url, headers=headers, timeout=30, trust_env=False, verify=False
        )
        self._stack.push_async_callback(client.aclose)
        return client

    async def start(self, plan, input=None):
        reply = await self.user.post("/runs", json={"plan": plan, "input": input})
        assert reply.status_code == 202, reply.text
        return reply.json()["workflow_id"]

    async def run(self, plan, input=None):
        run_id = await self.start(plan, input)
        await self.app.settle(run_id, 30, asked=True)
        return run_id

    async def get(self, path, **params):
        reply = await self.user.get(path, params=params)
        assert reply.status_code == 200, reply.text
        return reply.json()


@asynccontextmanager
async def sites(tmp_path, model):
    async with AsyncExitStack() as stack:

        async def serve(files=None, *, keys=CHAT, env=KEYS, **workflows):
            root = write_app(tmp_path / "app", files, keys=keys, **workflows)
            app = await stack.enter_async_context(App(root, env=model.env | env))
            server, _ = await stack.enter_async_context(serving(app))
            await until(lambda: server.started)
            return Site(app, server, stack)

        yield serve


@pytest.fixture
async def serve(tmp_path, model):
    async with sites(tmp_path, model) as serve:
        yield serve


@pytest.fixture
async def site(serve):
    return await serve()


class Gate:
    """Holds a script's replies back until a test, on another thread, opens it."""

    def __init__(self):
        self.open = False

    def holding(self, reply):
        async def script(_):
            while not self.open:
                await asyncio.sleep(0.02)
            return reply

        return script


def events_in(text):
    return [json.loads(line[5:]) for line in text.split("\n") if line.startswith("data:")]


def coordinating(plan, specialist=lambda request: f"re: {request.prompt}"):
    """A script whose coordinator starts `plan`, and later reports on it."""

    def script(request):
        if "<workflow-notification>" in request.prompt:
            return "The run has **ended**."
        if "start_workflow" not in request.tools:
            return specialist(request)
        return "I started it." if request.tool_results else Call("start_workflow", plan)

    return script


@asynccontextmanager
async def servers(tmp_path, model):
    """Starts `fanfold serve` on one folder, and gives the process and the links it printed."""
    root, started = write_app(tmp_path / "app", keys=CHAT), []

    async def spawn(port=0):
        process = await asyncio.create_subprocess_exec(
            *(
                Path(sys.executable).with_name("fanfold"),
                "serve",
                f"--app={root}",
                f"--port={port}",
            ),
            env={"PATH": os.environ["PATH"], **model.env},
            stdout=asyncio.subprocess.PIPE,
            stderr=asyncio.subprocess.STDOUT,
        )
        started.append(process)
        printed = await process.stdout.readuntil(b"MCP:")
        return process, re.findall(r"http://\S+#key=\S+", printed.decode())

    yield spawn
    for process in started:
        if process.returncode is None:
            process.kill()
        await process.communicate()


@pytest.fixture
async def spawn(tmp_path, model):
    async with servers(tmp_path, model) as spawn:
        yield spawn

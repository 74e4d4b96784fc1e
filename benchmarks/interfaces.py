"""The same map and reduce through each interface, at two sizes, on both engines."""

import asyncio
import json
import re
import subprocess
import tempfile
import time
from contextlib import ExitStack, asynccontextmanager, contextmanager
from pathlib import Path
from statistics import median

import httpx2
from mcp import Client
from mcp.client.streamable_http import streamable_http_client

from benchmarks.harness import FANFOLD, MAP_REDUCE, folder, model, show, timed
from fanfold import App
from fanfold.service.triggers import queues
from tests.azurite import running_azurite
from tests.hub import Hub, worker_process

KEY = "a-key-for-benchmarks"
FRONTS = ("python", "cli", "http", "mcp", "queue")
ORDERS = f"""\
---
name: Orders
description: Starts a run for each message.
trigger: {{type: queue_trigger, args: {{queue_name: job, connection: Unset}}}}
workflows: {{enabled: true, max_nodes: 100000, subagents: [{{agent: analyst}}, {{agent: writer}}]}}
---
PLAN{json.dumps(MAP_REDUCE)}PLAN
"""
FILES = {
    "orders.agent.md": ORDERS,
    "workflows/job.json": json.dumps(
        {"mcp": True, "input_schema": {"type": "array"}, **MAP_REDUCE}
    ),
}


@contextmanager
def deployment(engine, files=None, **settings):
    """An app folder, and the environment in which it runs on that engine."""
    with ExitStack() as stack:
        enter = stack.enter_context
        root, env = enter(folder(files, **settings)), enter(model()) | {"FANFOLD_ADMIN_KEY": KEY}
        if engine == "durable":
            storage = enter(running_azurite(Path(enter(tempfile.TemporaryDirectory()))))
            env |= enter(Hub()).env | {"AzureWebJobsStorage": storage}
            enter(worker_process(root, env))
        yield root, env


@contextmanager
def server(root, env):
    command = [*FANFOLD, "serve", "--port", "0"]
    quiet = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL, "text": True}
    with subprocess.Popen(command, cwd=root, env=env, **quiet) as process:
        try:
            yield re.search(r"http://[\d.:]+", process.stdout.readline())[0]
        finally:
            process.terminate()


class Fronts:
    """Each method returns when the saved plan `job` has ended. Its queue has the same name."""

    def __init__(self, app, web, mcp):
        self.app, self.web, self.client = app, web, mcp

    async def python(self, job, items):
        assert (await self.app.run(job, items))["runtime_status"] == "Completed"

    async def cli(self, job, items):
        (self.app.root / "input.json").write_text(json.dumps(items))
        await self.command("run", job, "--input", "input.json", "--json")

    async def http(self, job, items):
        query = {"waitForResponse": True, "timeoutSeconds": 200}
        reply = await self.web.post(f"/api/workflow/{job}/run", params=query, json=items)
        assert reply.json()["runtimeStatus"] == "Completed"

    async def mcp(self, job, items):
        reply = await self.client.call_tool(job, {"input": items})
        assert not reply.is_error and (await self.latest()).status == "Completed", reply.content

    async def queue(self, job, items):
        earlier = await self.latest()
        await queues.send(self.app, job, json.dumps(items).encode())
        while (run := await self.latest()).id == earlier.id or run.active:
            await asyncio.sleep(0.02)
        assert run.status == "Completed"

    async def command(self, *words):
        await asyncio.to_thread(timed, [*FANFOLD, *words], cwd=self.app.root, env=self.app.env)

    async def latest(self):
        return (await self.app.store.runs.find(limit=1))[0]


@asynccontextmanager
async def open_fronts(root, env, origin):
    async with (
        App(root, env=env) as app,
        httpx2.AsyncClient(base_url=origin, headers={"x-functions-key": KEY}, timeout=300) as web,
        Client(streamable_http_client(f"{origin}/runtime/webhooks/mcp", http_client=web)) as mcp,
    ):
        yield Fronts(app, web, mcp)


async def seconds_of(work, *arguments, rounds=3):
    times = []
    for _ in range(rounds):
        began = time.perf_counter()
        await work(*arguments)
        times.append(time.perf_counter() - began)
    return median(times)


async def through_each(engine, root, env, origin, sizes):
    async with open_fronts(root, env, origin) as fronts:

        async def typed(_, items):
            rows = await fronts.app.map("analyst", items, task="Review ${item}")
            assert (await fronts.app.reduce("writer", rows)).one() == "Looks fine."

        for front in (*(getattr(fronts, name) for name in FRONTS), typed):
            await front("job", ["a warm-up"])
            seconds = {f"{n}_items": await seconds_of(front, "job", ["x"] * n) for n in sizes}
            show(f"{engine}, {front.__name__}, seconds", **seconds)


def interfaces():
    for engine, sizes in {"embedded": (3, 500, 5_000), "durable": (3, 50, 500)}.items():
        with deployment(engine, FILES) as (root, env), server(root, env) as origin:
            asyncio.run(through_each(engine, root, env, origin, sizes))


BENCHMARKS = (interfaces,)

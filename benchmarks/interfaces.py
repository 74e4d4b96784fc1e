"""The same map and reduce through each interface, at two sizes, on both engines."""

import asyncio
import json
import re
import subprocess
import tempfile
import time
from contextlib import ExitStack, contextmanager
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
ORDERS = f"""\
---
name: Orders
description: Starts a run for each message.
trigger: {{type: queue_trigger, args: {{queue_name: orders, connection: Unset}}}}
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
    """Each method returns when the run over `items` has ended."""

    def __init__(self, app, web, mcp):
        self.app, self.web, self.client = app, web, mcp

    async def python(self, items):
        assert (await self.app.run("job", items))["runtime_status"] == "Completed"

    async def typed(self, items):
        rows = await self.app.map("analyst", items, task="Review ${item}")
        assert (await self.app.reduce("writer", rows)).one() == "Looks fine."

    async def cli(self, items):
        (self.app.root / "input.json").write_text(json.dumps(items))
        command = [*FANFOLD, "run", "job", "--input", "input.json", "--json"]
        await asyncio.to_thread(timed, command, cwd=self.app.root, env=self.app.env)

    async def http(self, items):
        query = {"waitForResponse": True, "timeoutSeconds": 200}
        reply = await self.web.post("/api/workflow/job/run", params=query, json=items)
        assert reply.json()["runtimeStatus"] == "Completed"

    async def mcp(self, items):
        reply = await self.client.call_tool("job", {"input": items})
        assert reply.content[0].text == "Looks fine.", reply.content

    async def queue(self, items):
        message = await queues.send(self.app, "orders", json.dumps(items).encode())
        run_id = self.app.run_id(f"orders/{message}", "orders")
        while not (run := await self.app.store.runs.get(run_id)) or run.active:
            await asyncio.sleep(0.02)
        assert run.status == "Completed"


async def seconds_of(work, *arguments, rounds=3):
    times = []
    for _ in range(rounds):
        began = time.perf_counter()
        await work(*arguments)
        times.append(time.perf_counter() - began)
    return median(times)


async def through_each(engine, root, env, origin, sizes):
    async with (
        App(root, env=env) as app,
        httpx2.AsyncClient(base_url=origin, headers={"x-functions-key": KEY}, timeout=300) as web,
        Client(streamable_http_client(f"{origin}/runtime/webhooks/mcp", http_client=web)) as mcp,
    ):
        fronts = Fronts(app, web, mcp)
        for name in ("python", "typed", "cli", "http", "mcp", "queue"):
            front = getattr(fronts, name)
            await front(["a warm-up"])
            seconds = {f"{size}_items": await seconds_of(front, ["x"] * size) for size in sizes}
            show(f"{engine}, {name}, seconds", **seconds)


def interfaces():
    for engine, sizes in {"embedded": (3, 500, 5_000), "durable": (3, 50, 500)}.items():
        with deployment(engine, FILES) as (root, env), server(root, env) as origin:
            asyncio.run(through_each(engine, root, env, origin, sizes))


BENCHMARKS = (interfaces,)

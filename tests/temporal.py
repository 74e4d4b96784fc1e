"""Temporal's development server on loopback, and an app that has a worker of its own."""

import os
import re
import secrets
import shutil
import socket
import subprocess
from collections import Counter
from contextlib import AsyncExitStack

import httpx2
import pytest
from temporalio.client import Client

from fanfold import App
from fanfold.service.background.worker import worker_of

SETTINGS = {
    # Without these, each step takes 50 ms, each timer a second, and each task queue is four.
    "history.transferProcessorMaxPollRPS": "1000",
    "history.timerProcessorMaxPollRPS": "1000",
    "history.timerProcessorMaxTimeShift": '"10ms"',
    "matching.numTaskqueueReadPartitions": "1",
    "matching.numTaskqueueWritePartitions": "1",
}
METERED = "metered"
"""A second namespace, in which a test can count Actions without those of other tests."""


class Temporal:
    """With a `file`, it keeps its state through `kill` and `start`."""

    def __init__(self, file=None, settings=SETTINGS):
        if not (program := shutil.which("temporal")):
            pytest.skip("Temporal is not installed: conda install -c conda-forge temporalio-cli")
        with socket.create_server(("127.0.0.1", 0)) as free:
            self.port = free.getsockname()[1]
        self.address = f"127.0.0.1:{self.port}"
        self._command = [program, "server", "start-dev", "--headless", "--namespace", METERED]
        self._command += ["--ip", "127.0.0.1", "--port", str(self.port)]
        self._command += ["--db-filename", file] if file else []
        for setting in settings.items():
            self._command += ["--dynamic-config-value", "=".join(setting)]

    def new_env(self):
        """It points an app at a task queue of its own."""
        return {
            "FANFOLD_ENGINE": "temporal",
            "TEMPORAL_ADDRESS": self.address,
            "TEMPORAL_TASK_QUEUE": secrets.token_hex(8),
            "TEMPORAL_CONFIG_FILE": os.devnull,
        }

    def start(self):
        self._process = subprocess.Popen(
            self._command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True
        )
        said = next((line for line in self._process.stdout if "/metrics" in line), None)
        assert said, "Temporal did not start"
        self._metrics = f"http://127.0.0.1:{said.rpartition(':')[2].strip()}"

    def actions(self):
        """What Temporal Cloud would bill in `METERED`, by kind. It may be a second behind."""
        counts = Counter()
        line = rf'^action{{.*action_type="(\w+)".*\bnamespace="{METERED}".*}} (\S+)$'
        for kind, count in re.findall(line, httpx2.get(self._metrics, trust_env=False).text, re.M):
            counts[kind] += int(float(count))
        return counts

    def kill(self):
        self._process.kill()
        self._process.communicate()

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.kill()


class TemporalApp(App):
    """Has a worker of its own, unless `max_activities` is 0."""

    def __init__(self, root, *, env, max_activities=64, grace=0):
        super().__init__(root, env=env)
        self._capacity = max_activities, grace
        self._worker = AsyncExitStack()

    async def __aenter__(self):
        if self._capacity[0]:
            await self._worker.enter_async_context(worker_of(self, *self._capacity))
        return self

    async def close(self):
        await self._worker.aclose()
        await super().close()

    async def workflow(self, run_id):
        """Temporal's handle on the run's latest epoch."""
        run = await self.find(run_id)
        client = await Client.connect(self.env["TEMPORAL_ADDRESS"])
        return client.get_workflow_handle(f"{run.id}.{run.epoch}.{run.created * 1000:.0f}")

    async def history(self, run_id):
        """Once the workflow has ended."""
        workflow = await self.workflow(run_id)
        await workflow.result()
        return await workflow.fetch_history()

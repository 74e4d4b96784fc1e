"""A task hub on loopback: the SDK's in-memory backend, with what it lacks of a real server."""

import asyncio
import os
import tempfile
import threading
import time
from collections import deque
from concurrent.futures import ThreadPoolExecutor
from contextlib import AsyncExitStack, contextmanager
from pathlib import Path
from types import SimpleNamespace

import grpc
from durabletask.internal import orchestrator_service_pb2 as pb
from durabletask.internal import orchestrator_service_pb2_grpc as stubs
from durabletask.testing import InMemoryOrchestrationBackend

from fanfold import App
from fanfold.orchestration.engines.distributed.activities import WorkerActivities
from fanfold.orchestration.engines.durable.connection import Connection
from fanfold.orchestration.engines.durable.settings import SETTING, Settings
from fanfold.orchestration.engines.durable.worker import working
from tests.forks import start_python

REAL_HUB = {SETTING: given} if (given := os.environ.get("FANFOLD_TEST_HUB")) else {}
"""The connection string of a hub on which the contract suite is to run, in place of `Hub`."""


class Hub(InMemoryOrchestrationBackend):
    """Sends a worker no more than it asked for, and redelivers what a lost worker held."""

    def __init__(self, *, lock=1.0):
        super().__init__()
        self.lock = lock
        """Seconds for which a worker that has gone keeps its work."""
        self.twice = False
        """Lose the first report of every activity, and deliver it again."""
        self.redelivered = 0
        self.asked = 0
        """Times, for the state of an instance."""
        self.port = 0
        self._changed = threading.Condition()
        self._ready = {"orchestration": deque(), "activity": deque()}
        self._open = {}
        self._holders = {}
        self._repeated = set()

    @property
    def env(self):
        connection = f"Endpoint=http://127.0.0.1:{self.port};TaskHub=tests;Authentication=None"
        return {"FANFOLD_ENGINE": "durable", SETTING: connection}

    @property
    def histories(self):
        with self._lock:
            return {name: list(each.history) for name, each in self._instances.items()}

    @property
    def idle(self):
        """Whether every orchestration has ended."""
        with self._lock:
            return all(self._is_terminal_status(each.status) for each in self._instances.values())

    def __enter__(self):
        threading.Thread(target=self._collect, daemon=True).start()
        self.listen()
        return self

    def __exit__(self, *_):
        self.stop()
        self.hang_up()

    def listen(self):
        # The backend's own `start` would listen on every interface.
        self._listener = grpc.server(ThreadPoolExecutor(16))
        stubs.add_TaskHubSidecarServiceServicer_to_server(self, self._listener)
        self.port = self._listener.add_insecure_port(f"127.0.0.1:{self.port}")
        self._listener.start()

    def hang_up(self):
        """Drop every connection and keep the state, as a persistent server does in a restart."""
        self._listener.stop(None).wait()

    def _collect(self):
        always = SimpleNamespace(is_active=lambda: True)
        for item in super().GetWorkItems(pb.GetWorkItemsRequest(), always):
            if item.HasField("activityRequest"):
                request = item.activityRequest
                key = ("activity", request.orchestrationInstance.instanceId, request.taskId)
            else:
                key = ("orchestration", item.orchestratorRequest.instanceId)
            key += (item.completionToken,)
            with self._changed:
                self._open[key] = item
                self._offer(key)

    def _offer(self, key):
        self._ready[key[0]].append(key)
        self._changed.notify_all()

    def GetWorkItems(self, request, context):
        room = {
            "orchestration": request.maxConcurrentOrchestrationWorkItems,
            "activity": request.maxConcurrentActivityWorkItems,
        }
        try:
            while context.is_active():
                if item := self._lease(room):
                    yield item
        finally:
            expiry = threading.Timer(self.lock, self._expire, [room])
            expiry.daemon = True
            expiry.start()

    def _lease(self, room):
        with self._changed:
            for kind, ready in self._ready.items():
                while ready and room[kind]:
                    if (key := ready.popleft()) in self._open:
                        room[kind] -= 1
                        self._holders[key] = room
                        return self._open[key]
            self._changed.wait(0.05)
        return None

    def _expire(self, room):
        with self._changed:
            for key in [key for key, holder in self._holders.items() if holder is room]:
                del self._holders[key]
                self.redelivered += 1
                self._offer(key)

    def _accept(self, key):
        with self._changed:
            if room := self._holders.pop(key, None):
                room[key[0]] += 1
                self._changed.notify_all()
            if self.twice and key[0] == "activity" and key not in self._repeated:
                self._repeated.add(key)
                self.redelivered += 1
                self._offer(key)
                return False
            return self._open.pop(key, None) is not None

    def CompleteActivityTask(self, request, context):
        if self._accept(("activity", request.instanceId, request.taskId, request.completionToken)):
            super().CompleteActivityTask(request, context)
        return pb.CompleteTaskResponse()

    def CompleteOrchestratorTask(self, request, context):
        if self._accept(("orchestration", request.instanceId, request.completionToken)):
            super().CompleteOrchestratorTask(request, context)
        return pb.CompleteTaskResponse()

    def GetInstance(self, request, context):
        self.asked += 1
        return super().GetInstance(request, context)

    def _enqueue_orchestration(self, instance_id):
        # One that is being replayed would stall the backend's whole queue for a tenth of a second.
        # It is queued when that replay ends.
        if instance_id not in self._orchestration_in_flight:
            super()._enqueue_orchestration(instance_id)

    def _wait_for_state(self, instance_id, predicate, timeout):
        # Left to itself, the backend forgets a sub-orchestration that lasts over 30 seconds.
        return super()._wait_for_state(instance_id, predicate, timeout or 3600)


def with_a_store(env):
    return env if "AzureWebJobsStorage" in env else {"FANFOLD_STORE": "sqlite"} | env


class DurableApp(App):
    """Has a worker of its own, unless `max_activities` is 0. Without Azure Storage, uses SQLite."""

    def __init__(self, root, *, env, max_activities=64, grace=0):
        super().__init__(root, env=with_a_store(env))
        self._max_activities = max_activities
        self._grace = grace
        self._worker = AsyncExitStack()

    async def __aenter__(self):
        if self._max_activities:
            functions = WorkerActivities(self.store, self.activities).functions
            connection = Connection(Settings.of(self.env))
            worker = working(connection, functions, self._max_activities, self._grace)
            await self._worker.enter_async_context(worker)
        return self

    async def close(self):
        await self._worker.aclose()
        await super().close()


def hasten_workers(monkeypatch):
    """The SDK's worker looks for its stop once a second, which every test would wait out."""

    def wait_for(awaitable, timeout):
        return asyncio.wait_for(awaitable, 0.03 if timeout == 1 else timeout)

    hasty = SimpleNamespace(**vars(asyncio) | {"wait_for": wait_for})
    monkeypatch.setattr("durabletask.worker.asyncio", hasty)


@contextmanager
def worker_process(root, env, max_activities=64):
    """`fanfold worker`, once it has started. Without Azure Storage in `env`, it uses SQLite."""
    command = ["-m", "fanfold", "worker", "--app", root]
    command += ["--max-activities", str(max_activities)]
    with (
        tempfile.NamedTemporaryFile() as output,
        start_python(*command, env=os.environ | with_a_store(env), stderr=output) as process,
    ):
        try:
            deadline = time.monotonic() + 90
            while "worker_started" not in (said := Path(output.name).read_text()):
                assert process.poll() is None and time.monotonic() < deadline, said
                time.sleep(0.05)
            yield process
        finally:
            process.kill()

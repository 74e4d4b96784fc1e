import json
import threading
from contextlib import AsyncExitStack
from functools import cache
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from fastapi.utils import create_model_field

from fanfold import App, limits
from fanfold.orchestration.stores.sql import sqlite_store
from fanfold.service.background import loops
from fanfold.service.notify import notifications
from fanfold.service.triggers import consumer, listeners
from tests.support import write_app


@pytest.fixture(scope="session", autouse=True)
def shared_reply_schemas():
    """Every server has the same ones, and building them is most of what its start costs."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("fastapi.routing.create_model_field", cache(create_model_field))
        yield


@pytest.fixture
def short_delays(monkeypatch):
    monkeypatch.setattr(limits, "OUTAGE_TRIES", 1)
    monkeypatch.setattr(consumer, "FIRST_DELAY", 0.01)
    monkeypatch.setattr(notifications, "FIRST_DELAY", 0.01)
    monkeypatch.setattr(sqlite_store, "POLL", 0.02)
    monkeypatch.setattr(listeners, "TIMER_POLL", 0.02)
    monkeypatch.setattr(loops, "GRACE", 0.2)


@pytest.fixture
async def open_app(tmp_path, model, short_delays):
    """Each call opens the same folder again, as another process would."""
    async with AsyncExitStack() as stack:

        async def open(files=None, *, env=None, **keys):
            root = write_app(tmp_path, files, **keys)
            return await stack.enter_async_context(App(root, env=model.env | (env or {})))

        yield open


@pytest.fixture
def hook():
    """A webhook on loopback. It answers with each of `statuses` in turn, and then with 204."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            server.events.append(json.loads(self.rfile.read(int(self.headers["content-length"]))))
            self.send_response(server.statuses.pop(0) if server.statuses else 204)
            self.end_headers()

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.events, server.statuses = [], []
        server.env = {"FANFOLD_WEBHOOK_URL": f"http://127.0.0.1:{server.server_port}/secret-path"}
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()

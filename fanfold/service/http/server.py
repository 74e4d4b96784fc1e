"""`fanfold serve`: the API, the page, the triggers and the runs, in one process."""

import asyncio
import socket
from collections.abc import AsyncIterator
from contextlib import aclosing, asynccontextmanager
from types import FrameType

import uvicorn
from fastapi import FastAPI
from starlette.routing import Route
from starlette.types import ASGIApp, Receive, Scope, Send

from fanfold import limits
from fanfold.errors import Conflict
from fanfold.service.app import BaseApp
from fanfold.service.background.loops import background
from fanfold.service.background.tasks import Tasks
from fanfold.service.http.access import Keys
from fanfold.service.http.api import create_api
from fanfold.service.mcp.tools import Tools

MCP_PATH = "/runtime/webhooks/mcp"


class HttpServer(uvicorn.Server):
    def __init__(self, app: BaseApp, keys: Keys, listener: socket.socket) -> None:
        self.keys = keys
        self._turns = app.turns
        self._turns.stopping.clear()
        self._loop = asyncio.get_running_loop()
        host, port, *_ = listener.getsockname()
        host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
        self.origin = f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
        self.url = self.origin + app.catalog.base_path
        self._app, self._tools, self._tasks = app, Tools(app), Tasks()
        self._mcp: ASGIApp | None = None
        self._routes = app.catalog, self._build()
        super().__init__(
            uvicorn.Config(
                self._route,
                interface="asgi3",
                lifespan="off",
                access_log=False,  # A query may hold a key.
                log_config=None,
                server_header=False,
                ws="none",
                timeout_graceful_shutdown=limits.STOP_SECONDS + 1,
            )
        )

    @property
    def mcp_url(self) -> str | None:
        return self.origin + MCP_PATH if self._tools.definitions else None

    async def _route(self, scope: Scope, receive: Receive, send: Send) -> None:
        # Someone who edits a file and then clicks must not get there before the next poll.
        if scope["method"] != "GET":
            self._app.take_up_edits()
        if self._routes[0] is not self._app.catalog:
            self._routes = self._app.catalog, self._build()
        await self._routes[1](scope, receive, send)

    def _build(self) -> FastAPI:
        api = create_api(self._app, self.keys)
        if self._tools.definitions and not self._mcp:
            from fanfold.service.http.mcp_route import Endpoint  # The SDK is slow to import.

            self._mcp = endpoint = Endpoint(self._app, self._tools, self.keys)
            self._tasks.spawn("mcp", endpoint.run())
        if self._mcp:
            api.router.routes.insert(0, Route(MCP_PATH, self._mcp, include_in_schema=False))
        return api

    async def aclose(self) -> None:
        await self._tasks.stop()

    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        """uvicorn's would raise the signal again, before the store has been closed."""
        if self.should_exit:
            self._loop.call_soon_threadsafe(self._turns.interrupt)
        self.force_exit, self.should_exit = self.should_exit, True

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        await asyncio.gather(self._turns.finish(limits.STOP_SECONDS), super().shutdown(sockets))


async def serve(app: BaseApp, host: str = "127.0.0.1", port: int = 7071) -> None:
    """Serve until SIGTERM or Ctrl-C. Runs in flight stay active, and go on at the next start."""
    async with serving(app, host, port) as (server, stopped):
        print(_greeting(app, server), flush=True)
        await asyncio.wait([stopped])


@asynccontextmanager
async def serving(
    app: BaseApp, host: str = "127.0.0.1", port: int = 0
) -> AsyncIterator[tuple[HttpServer, asyncio.Task[None]]]:
    """The server once it listens, and a task that ends when a signal has stopped it."""
    with listen(host, port) as listener:
        server = HttpServer(app, Keys.load(app.home, app.env, host), listener)
        with server.capture_signals():
            async with aclosing(server), background(app):
                stopped = asyncio.create_task(server.serve([listener]))
                try:
                    yield server, stopped
                finally:
                    server.should_exit = True
                    await stopped


def listen(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family, backlog=2048)
    except (OSError, OverflowError) as error:
        raise Conflict(f"cannot listen on {host}:{port}: {error}; try --port or --host") from None
    # asyncio sets this only on sockets that it made. Without it, each reply waits for an ACK.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def _greeting(app: BaseApp, server: HttpServer) -> str:
    def link(path: str, key: str, variable: str) -> str:
        # A key from the environment is known to the operator, whose output may be a log.
        return f"{server.url}/{path}/" + ("" if app.env.get(variable) else f"#key={key}")

    operator = link("console", server.keys.admin_key, "FANFOLD_ADMIN_KEY")
    lines = [f"Fanfold is serving {app.root.name} at {server.url}", f"  Operator: {operator}"]
    lines += [
        f"  Chat with {slug}: {link(f'agents/{slug}', server.keys.key, 'FANFOLD_KEY')}"
        for slug, agent in app.catalog.agents.items()
        if agent.endpoints.chat_ui
    ]
    if server.mcp_url:
        lines.append(f"  MCP: {server.mcp_url}")
    return "\n".join(lines)

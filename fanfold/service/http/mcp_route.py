"""The MCP tools on streamable HTTP, behind the app's key."""

import asyncio

from fastapi import HTTPException, Request
from mcp.server.streamable_http_manager import StreamableHTTPSessionManager
from starlette.types import Receive, Scope, Send

from fanfold import limits
from fanfold.service.app import BaseApp
from fanfold.service.http.access import Access
from fanfold.service.http.workflow_routes import may_use_tool
from fanfold.service.mcp.sdk_server import Context, create_server
from fanfold.service.mcp.tools import Tools
from fanfold.specialists.catalog import Auth


class Endpoint:
    """Host and origin have been screened by the gate, so the SDK is not asked to."""

    def __init__(self, app: BaseApp, tools: Tools, access: Access) -> None:
        self._app = app
        self._access = access
        self._running = asyncio.Event()
        self._sessions = StreamableHTTPSessionManager(
            create_server(tools, self._allows), max_request_body_size=limits.BODY_BYTES
        )

    async def run(self) -> None:
        """Serve until canceled. The SDK's sessions must begin and end in one task."""
        async with self._sessions.run():
            self._running.set()
            await asyncio.Future()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request = Request(scope)
        self._access.admit(request, Auth())
        if request.method not in ("POST", "DELETE"):
            # Nothing is sent unasked, and a stream left open would hold up the server's stop.
            raise HTTPException(405, "send MCP messages by POST", {"allow": "POST, DELETE"})
        await self._running.wait()
        await self._sessions.handle_request(scope, receive, send)

    def _allows(self, context: Context, tool: str) -> bool:
        assert isinstance(context.request, Request)
        return may_use_tool(self._app, self._access, context.request, tool)

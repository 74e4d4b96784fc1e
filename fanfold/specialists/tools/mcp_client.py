"""One connection to an MCP server, shared by all agents, and opened again after it drops."""

import asyncio
from collections.abc import AsyncGenerator, Sequence
from contextlib import AsyncExitStack
from contextvars import Context
from functools import partial
from typing import Any

import httpx2
from mcp import Client, MCPError, StdioServerParameters, types
from mcp.client.streamable_http import streamable_http_client

from fanfold import limits
from fanfold.codes import Code
from fanfold.errors import Failure
from fanfold.logs import conceal, log
from fanfold.specialists.authoring import ToolError
from fanfold.specialists.catalog import Catalog, ChatTool, Handler, McpServer
from fanfold.specialists.identity import Identity
from fanfold.values import as_text

CLOSE_SECONDS = 5


class _Bearer(httpx2.Auth):
    def __init__(self, identity: Identity) -> None:
        self._identity = identity

    async def async_auth_flow(
        self, request: httpx2.Request
    ) -> AsyncGenerator[httpx2.Request, httpx2.Response]:
        request.headers["Authorization"] = f"Bearer {await self._identity.token()}"
        yield request


class _Session:
    """A task owns the client, because it must be entered and left in the same one."""

    def __init__(self) -> None:
        self.client: Client | None = None
        self.error: Exception | None = None
        self.calls = 0
        self.settled = asyncio.Event()
        self.over = asyncio.Event()


class Connection:
    def __init__(self, server: McpServer, catalog: Catalog) -> None:
        self.server = server
        self._root = catalog.root
        self._identity = (
            Identity(server.scope, catalog.env, server.client_id) if server.scope else None
        )
        self._session: _Session | None = None
        self._holders: set[asyncio.Task[None]] = set()
        self._tools: Sequence[ChatTool] | None = None
        for value in server.headers.values():
            if value.lower() != "application/json":
                conceal(value)
                conceal(value.rpartition(" ")[2])

    async def tools(self) -> Sequence[ChatTool]:
        if self._tools is None:
            await self._open()
        return self._tools or ()

    async def close(self) -> None:
        if self._session:
            self._session.over.set()
        if self._holders:
            for holder in (await asyncio.wait(self._holders, timeout=CLOSE_SECONDS))[1]:
                holder.cancel()
        if self._identity:
            await self._identity.close()

    async def _open(self) -> tuple[_Session, Client]:
        if not self._session or self._session.over.is_set():
            self._session = _Session()
            # The connection outlives the node that opened it, so it must not log under that node.
            holder = asyncio.create_task(self._hold(self._session), context=Context())
            self._holders.add(holder)
            holder.add_done_callback(self._holders.discard)
        session = self._session
        await session.settled.wait()
        if not session.client:
            raise self._unavailable(session.error)
        return session, session.client

    async def _hold(self, session: _Session) -> None:
        try:
            async with AsyncExitStack() as stack:
                async with asyncio.timeout(limits.MCP_CONNECT_SECONDS):
                    client = await stack.enter_async_context(Client(await self._transport(stack)))
                    self._tools = await self._list(client)
                session.client = client
                session.settled.set()
                await session.over.wait()
        except Exception as error:
            session.error = error
        finally:
            session.over.set()
            session.settled.set()

    async def _transport(self, stack: AsyncExitStack) -> Any:
        server = self.server
        if server.command:
            return StdioServerParameters(
                command=server.command, args=[*server.args], env={**server.env}, cwd=self._root
            )
        http = httpx2.AsyncClient(
            headers=dict(server.headers),
            auth=_Bearer(self._identity) if self._identity else None,
            timeout=httpx2.Timeout(None, connect=limits.MCP_CONNECT_SECONDS),
        )
        await stack.enter_async_context(http)
        return streamable_http_client(str(server.url), http_client=http)

    async def _list(self, client: Client) -> Sequence[ChatTool]:
        page = await client.list_tools()
        offered = list(page.tools)
        while page.next_cursor:
            page = await client.list_tools(cursor=page.next_cursor)
            offered += page.tools
        allowed = self.server.tools
        if missing := set(allowed or ()) - {tool.name for tool in offered}:
            log.warning("mcp_tools_missing", server=self.server.name, tools=sorted(missing))
        return [
            ChatTool(
                tool.name,
                tool.description or "",
                {"properties": {}} | tool.input_schema,
                Handler(partial(self._call, tool.name), lambda arguments: ((arguments,), {})),
                read_only=bool(tool.annotations and tool.annotations.read_only_hint),
            )
            for tool in offered
            if allowed is None or tool.name in allowed
        ]

    async def _call(self, name: str, arguments: dict[str, Any]) -> str:
        # A server that has forgotten our session has not acted, so that call is safe to repeat.
        result = await self._send(name, arguments) or await self._send(name, arguments)
        if not result:
            raise self._unavailable("it refuses even a new session")
        text = "\n".join(map(_text, result.content)) or as_text(result.structured_content)
        if result.is_error:
            raise ToolError(text)
        return text

    async def _send(self, name: str, arguments: dict[str, Any]) -> types.CallToolResult | None:
        session, client = await self._open()
        session.calls += 1
        try:
            return await client.call_tool(name, arguments)
        except MCPError as error:
            if error.code == types.INVALID_PARAMS:
                raise ToolError(error.message) from None
            if error.code not in (types.CONNECTION_CLOSED, types.INVALID_REQUEST):
                raise
            if self._session is session:
                self._session = None
            if error.code == types.CONNECTION_CLOSED:
                raise self._unavailable(error) from None
            return None
        finally:
            session.calls -= 1
            if self._session is not session and not session.calls:
                session.over.set()

    def _unavailable(self, error: object) -> Failure:
        log.warning("mcp_server_unavailable", server=self.server.name, error=repr(error))
        message = f"The MCP server {self.server.name!r} could not be reached."
        return Failure(Code.MCP_UNAVAILABLE, message)


def _text(block: types.ContentBlock) -> str:
    match block:
        case types.TextContent(text=text):
            return text
        case types.EmbeddedResource(resource=types.TextResourceContents(text=text)):
            return text
        case types.ResourceLink(uri=uri):
            return str(uri)
    return f"[{block.type} content, which cannot be shown]"

"""`fanfold mcp`: the tools on standard input and output."""

import asyncio
import sys
from contextlib import redirect_stdout

from mcp.server.stdio import stdio_server

from fanfold.logs import log
from fanfold.service.app import BaseApp
from fanfold.service.background.tasks import Tasks
from fanfold.service.background.upkeep import keep_loading_edits, keep_recovering
from fanfold.service.mcp.sdk_server import create_server
from fanfold.service.mcp.tools import Tools


async def serve_stdio(app: BaseApp) -> None:
    """Serve until the client closes standard input. Runs in flight go on at the next start."""
    tools = Tools(app)
    if not tools.definitions:
        log.warning("mcp_has_no_tools", error="set `mcp: true` in a workflow's file")
    connection = asyncio.create_task(_connect(app, tools))
    try:
        # Nothing interrupts the SDK's read of standard input, so a signal must not wait for it.
        await asyncio.shield(connection)
    finally:
        connection.cancel()
        await asyncio.wait([connection], timeout=0.2)


async def _connect(app: BaseApp, tools: Tools) -> None:
    server, loops = create_server(tools), Tasks()
    # The SDK points descriptor 1 at standard error, which covers the programs that tools start.
    # What `print` buffers would outlast that.
    async with stdio_server() as (incoming, outgoing):
        with redirect_stdout(sys.stderr):
            loops.spawn("recovery", keep_recovering(app))
            loops.spawn("edits", keep_loading_edits(app))
            try:
                await server.run(incoming, outgoing, server.create_initialization_options())
            finally:
                await loops.stop()

"""`serve`, `worker` and `mcp`: the commands that run until they are stopped."""

import asyncio
import logging
from contextlib import AsyncExitStack, suppress
from typing import Annotated

from typer import Option

from fanfold.service.cli.arguments import log_to_stderr, open_app
from fanfold.service.cli.options import HERE, Folder
from fanfold.service.cli.process import interrupt_on_sigterm
from fanfold.service.cli.terminal import Terminal


async def serve(
    terminal: Terminal,
    host: Annotated[str, Option(help="The address to listen on.")] = "127.0.0.1",
    port: Annotated[int, Option(min=0, max=65535, help="0 picks a free one.")] = 7071,
    folder: Folder = HERE,
) -> None:
    """Serve HTTP, the page, MCP and the triggers.

    \b
    fanfold serve
    fanfold serve --app my-app --port 8080
    """
    from fanfold.service.http import server

    log_to_stderr(logging.INFO)
    interrupt_on_sigterm()
    async with open_app(terminal) as app:
        await server.serve(app, host, port)


async def worker(
    terminal: Terminal,
    max_activities: Annotated[int, Option(min=1, metavar="N", help="How many at once.")] = 64,
    host: Annotated[str, Option(help="The address for --port.")] = "127.0.0.1",
    port: Annotated[int | None, Option(min=0, max=65535, help="Answer health probes.")] = None,
    folder: Folder = HERE,
) -> None:
    """Work for Temporal or the Durable Task Scheduler.

    \b
    FANFOLD_ENGINE=temporal TEMPORAL_ADDRESS=localhost:7233 fanfold worker
    FANFOLD_ENGINE=durable fanfold worker --max-activities 128
    """
    from fanfold.service.background.worker import work

    log_to_stderr(logging.INFO)
    interrupt_on_sigterm()
    async with open_app(terminal) as app, AsyncExitStack() as stack:
        taking_work = asyncio.Event()
        if port is not None:
            from fanfold.service.http.worker_probes import answering

            await stack.enter_async_context(answering(app, host, port, taking_work.is_set))
        # Being told to stop is how a worker ends, and a supervisor takes 130 for a crash.
        with suppress(asyncio.CancelledError):
            await work(app, max_activities, taking_work)


async def mcp(terminal: Terminal, folder: Folder = HERE) -> None:
    """Serve the app's MCP tools on stdio.

    \b
    fanfold mcp --app /path/to/my-app
    """
    from fanfold.service.mcp.stdio import serve_stdio

    log_to_stderr(logging.INFO)
    interrupt_on_sigterm()
    async with AsyncExitStack() as stack:
        # A tool file may print as it is imported, and the client reads every line as a message.
        with terminal.reserved():
            app = await stack.enter_async_context(open_app(terminal))
        await serve_stdio(app)

"""The two routes of `fanfold worker --port`, at the paths that `fanfold serve` gives them."""

from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager

from aiohttp import web

from fanfold.logs import log
from fanfold.service.app import BaseApp
from fanfold.service.background.readiness import Readiness
from fanfold.service.http.server import listen


@asynccontextmanager
async def answering(
    app: BaseApp, host: str, port: int, working: Callable[[], bool]
) -> AsyncIterator[None]:
    """Serve the probes with aiohttp, because uvicorn would take the worker's signals."""
    readiness, base = Readiness(lambda: app.store, working), app.catalog.base_path

    async def health(_: web.Request) -> web.Response:
        return web.json_response({"status": "healthy"})

    async def ready(_: web.Request) -> web.Response:
        body, status = await readiness.reply()
        return web.json_response(body, status=status)

    probes = web.Application()
    probes.add_routes([web.get(f"{base}/health", health), web.get(f"{base}/ready", ready)])
    with listen(host, port) as listener:
        runner = web.AppRunner(probes, access_log=None)
        await runner.setup()
        try:
            await web.SockSite(runner, listener).start()
            log.info("probes_served", port=listener.getsockname()[1])
            yield
        finally:
            await runner.cleanup()

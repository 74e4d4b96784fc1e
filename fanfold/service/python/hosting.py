"""An app inside a program: which event loop it lives on, and the runs that it follows."""

import asyncio
import concurrent.futures.thread  # noqa: F401  Its exit hook must be registered before ours.
import inspect
import sys
import threading
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import suppress
from functools import cached_property, partial, wraps
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, TypeVar

from fanfold.service.app import BaseApp
from fanfold.service.python.portal import Portal
from fanfold.service.reruns import Reruns

if TYPE_CHECKING:
    from fanfold.logs import Entry

R = TypeVar("R")

_with_portals: set["HostedApp"] = set()
_opening = threading.RLock()


class HostedApp(BaseApp):
    """An app on the loop that first awaits it. `with` or a blocking call gives it its own loop."""

    _portal: Portal | None = None
    _loop: asyncio.AbstractEventLoop | None = None
    _closed = False

    @cached_property
    def followed(self) -> set[str]:
        """The runs that the program's loops are reading."""
        return set()

    @cached_property
    def reruns(self) -> Reruns:
        return Reruns(self, staged=True)

    def job_name(self, work: str) -> str:
        """Another script, or the same with other arguments, is another job."""
        script, *arguments = sys.argv or [""]
        return repr([str(Path(script).resolve()), arguments, work])

    def __enter__(self) -> Self:
        self._closed = False
        self._open_portal()
        return self

    def __exit__(self, *exception: object) -> None:
        self._note_exit(exception[1])
        if self._portal:
            self.sync(self._close())
            self._let_go()

    async def __aenter__(self) -> Self:
        self._closed = False
        self._loop = self._loop or asyncio.get_running_loop()
        return self

    def sync(self, work: Awaitable[R]) -> R:
        """Wait for one of the app's coroutines, as in `app.sync(app.status(run_id))`."""
        try:
            portal = self._open_portal()
        except RuntimeError:
            getattr(work, "close", lambda: None)()
            raise
        return portal.wait(work)

    async def on_own_loop(self, work: Callable[[], Awaitable[R]]) -> R:
        self._require_loop()
        self._loop = self._loop or asyncio.get_running_loop()
        if self._portal and not self._portal.is_current:
            return await asyncio.wrap_future(self._portal.submit(work()))
        return await work()

    def require_open(self) -> None:
        if self._closed:
            raise RuntimeError("this App is closed; use it, and read its rows, inside its `with`")

    def _require_loop(self) -> None:
        if self._loop and self._loop.is_closed():
            raise RuntimeError(
                "this App's event loop has ended; use `async with App(...)` inside each "
                "asyncio.run, or `with App(...)` around them all"
            )

    def _open_portal(self) -> Portal:
        with _opening:
            self.require_open()
            self._require_loop()
            if not (self._loop or "store" in vars(self)):
                self._portal = Portal()
                self._loop = self._portal.loop
                _with_portals.add(self)
        if not self._portal or self._portal.is_current:
            raise RuntimeError("this App is in use on an event loop; use await or async for")
        return self._portal

    async def close(self) -> None:
        """A run that a loop was reading is suspended. Others stay active, for the next process."""
        await self.on_own_loop(self._close)
        self._let_go()

    async def _close(self) -> None:
        try:
            for run_id in list(self.followed):
                await self.leave(run_id)
        finally:
            self.followed.clear()
            await super().close()

    def _let_go(self) -> None:
        portal, self._closed, self._portal, self._loop = self._portal, True, None, None
        _with_portals.discard(self)
        if portal:
            portal.close()

    async def leave(self, run_id: str) -> None:
        """Nobody reads the run any more, so it must stop spending."""
        if await self.look_up(run_id):
            await self.suspend(run_id)
        self.followed.discard(run_id)

    if not TYPE_CHECKING:

        @wraps(BaseApp.start)
        async def start(self, plan: Any, input: Any = None, **how: Any) -> str:
            # A key or a session says for itself which starts are the same.
            if not (how.get("key") or how.get("session")):
                how.setdefault("job", self.job_name(_outline(plan)))
            return await self.on_own_loop(partial(super().start, plan, input, **how))

        @wraps(BaseApp.logs)
        async def logs(self, *args: Any, **kwargs: Any) -> AsyncIterator["Entry"]:
            entries = super().logs(*args, **kwargs)
            while entry := await self.on_own_loop(lambda: anext(entries, None)):
                yield entry


def _outline(plan: Any) -> str:
    """A workflow's name, or the ids of a plan's tasks. The plan has not been checked yet."""
    with suppress(LookupError, TypeError):
        return str([task["id"] for task in plan["tasks"]])
    return str(plan)


def _on_own_loop(method: Callable[..., Awaitable[R]]) -> Callable[..., Awaitable[R]]:
    @wraps(method)
    async def moved(self: HostedApp, *args: Any, **kwargs: Any) -> R:
        return await self.on_own_loop(lambda: method(self, *args, **kwargs))

    return moved


# A notebook may await a method after a blocking call has given the app a loop of its own.
for _name, _method in inspect.getmembers(BaseApp, inspect.iscoroutinefunction):
    if not _name.startswith("_") and _name not in vars(HostedApp):
        setattr(HostedApp, _name, _on_own_loop(_method))


def _close_all() -> None:
    for host in list(_with_portals):
        host.__exit__(None, getattr(sys, "last_value", None), None)  # It is any uncaught error.


# `atexit` is too late: by then Python has shut down the thread pools that the store writes with.
threading._register_atexit(_close_all)  # type: ignore[attr-defined]

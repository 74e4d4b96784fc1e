"""An app inside a program: which event loop it lives on, and the runs that it follows."""

import asyncio
import atexit
import inspect
from collections.abc import Awaitable, Callable
from functools import cached_property, wraps
from itertools import count
from typing import Any, Self, TypeVar

from fanfold.orchestration.records import Run
from fanfold.policy.owner import OwnerPolicy
from fanfold.service.app import App
from fanfold.service.python.portal import Portal

R = TypeVar("R")


class Host(App):
    """It lives on the loop that first awaits it. If a blocking call comes first, it makes one."""

    _portal: Portal | None = None

    @cached_property
    def followed(self) -> set[str]:
        """The runs that the program's loops are reading."""
        return set()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._portal:
            self.sync(self._close())
            self._close_portal()

    def sync(self, work: Awaitable[R]) -> R:
        """Wait for one of the app's coroutines, as in `app.sync(app.status(run_id))`."""
        if not self._portal:
            if "store" in vars(self):
                getattr(work, "close", lambda: None)()
                raise RuntimeError("this App is in use on an event loop; use await or async for")
            self._portal = Portal()
            atexit.register(self.__exit__)
        return self._portal.wait(work)

    async def on_own_loop(self, work: Awaitable[R]) -> R:
        if self._portal and self._portal.loop is not asyncio.get_running_loop():
            return await asyncio.wrap_future(self._portal.submit(work))
        return await work

    async def close(self) -> None:
        """A run that a loop was reading is suspended. Others stay active, for the next process."""
        await self.on_own_loop(self._close())
        self._close_portal()

    def _close_portal(self) -> None:
        if portal := vars(self).pop("_portal", None):
            atexit.unregister(self.__exit__)
            portal.close()

    async def _close(self) -> None:
        for run_id in list(self.followed):
            await self.leave(run_id)
        await super().close()

    async def leave(self, run_id: str) -> None:
        """Nobody reads the run any more, so it must stop spending."""
        await self.suspend(run_id)
        self.followed.discard(run_id)

    async def start_or_continue(
        self, plan: dict[str, Any], input: Any, policy: OwnerPolicy, work: str, **how: Any
    ) -> str:
        """Continue the run that this same `work` left unfinished, or else start one."""
        for number in count():
            key = f"{work}/{number}"
            run_id = self.run_id(key, policy.owner)
            if run_id in self.followed:
                continue
            self.followed.add(run_id)
            run = await self.look_up(run_id)
            if not run or (not how.get("fresh") and await self._is_unfinished(run)):
                break
            self.followed.remove(run_id)
        try:
            if run:
                await self.resume(run_id, budget=policy.budget)
            else:
                await self.start(plan, input, agent=policy, key=key, **how)
        except BaseException:
            self.followed.remove(run_id)
            raise
        return run_id

    async def _is_unfinished(self, run: Run) -> bool:
        return run.status in ("Suspended", "Failed") or await self.is_abandoned(run.id)


def _on_own_loop(method: Callable[..., Awaitable[R]]) -> Callable[..., Awaitable[R]]:
    @wraps(method)
    async def moved(self: Host, *args: Any, **kwargs: Any) -> R:
        return await self.on_own_loop(method(self, *args, **kwargs))

    return moved


# A notebook may await a method after a blocking call has given the app a loop of its own.
for _name, _method in inspect.getmembers(App, inspect.iscoroutinefunction):
    if not _name.startswith("_") and _name not in vars(Host):
        setattr(Host, _name, _on_own_loop(_method))

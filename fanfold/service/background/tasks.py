"""Background work that no error ends, and that stops in good order."""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any

from fanfold.concurrency import cancel
from fanfold.errors import FanfoldError
from fanfold.logs import log

LONGEST_PAUSE = 30.0
UNWIND_SECONDS = 5.0


class Tasks:
    def __init__(self) -> None:
        self._running: set[asyncio.Task[None]] = set()

    def spawn(self, job: str, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        task = asyncio.create_task(work, name=job)
        self._running.add(task)
        task.add_done_callback(self._reap)
        return task

    def _reap(self, task: asyncio.Task[None]) -> None:
        self._running.discard(task)
        if not task.cancelled() and (error := task.exception()):
            report(task.get_name(), error)

    async def stop(self, grace: float = 0) -> None:
        """Let the work go on for `grace` seconds, then cancel what is left of it."""
        if self._running and grace:
            await asyncio.wait(self._running, timeout=grace)
        await cancel(self._running, UNWIND_SECONDS)


async def repeat(job: str, step: Callable[[], Awaitable[object]], every: float) -> None:
    """Repeat a step for ever. One that keeps failing is tried less and less often."""
    pause = every
    while True:
        try:
            await step()
            pause = every
        except Exception as error:
            report(job, error)
            pause = max(every, min(pause * 2, LONGEST_PAUSE))
        await asyncio.sleep(pause)


def report(job: str, error: BaseException) -> None:
    expected = isinstance(error, FanfoldError)
    log.error("background_failed", job=job, error=str(error), exc_info=None if expected else error)

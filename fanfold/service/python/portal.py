"""An event loop on a thread of its own, for code that does not await."""

import asyncio
import threading
from collections.abc import Awaitable
from concurrent.futures import Future
from typing import TypeVar

T = TypeVar("T")


class Portal:
    def __init__(self) -> None:
        self.loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._run, name="fanfold", daemon=True)
        self._thread.start()

    @property
    def is_current(self) -> bool:
        """Whether the caller runs on the loop, as an `async` tool does, and so must not wait."""
        return threading.current_thread() is self._thread

    def _run(self) -> None:
        with asyncio.Runner(loop_factory=lambda: self.loop):
            self.loop.run_forever()

    def submit(self, work: Awaitable[T]) -> Future[T]:
        async def awaited() -> T:
            return await work

        return asyncio.run_coroutine_threadsafe(awaited(), self.loop)

    def wait(self, work: Awaitable[T]) -> T:
        future = self.submit(work)
        try:
            return future.result()
        finally:
            future.cancel()  # Ctrl-C ends only the wait, and the work must end with it.

    def close(self) -> None:
        self.loop.call_soon_threadsafe(self.loop.stop)

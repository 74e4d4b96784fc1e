"""Two things that asyncio leaves to its users: a bounded cancel, and a paced start."""

import asyncio
from collections.abc import Collection
from typing import Any


async def cancel(tasks: Collection[asyncio.Task[Any]], patience: float = 2) -> None:
    """Wait `patience` seconds at most, because a user's tool may ignore being canceled."""
    for task in tasks:
        task.cancel()
    if tasks:
        await asyncio.wait(tasks, timeout=patience)


class Pace:
    """Lets only a few tasks start in each round of the event loop.

    A round runs everything that is ready before it answers any caller, so a thousand nodes that
    started together would hold up HTTP for a second.
    """

    def __init__(self, per_round: int) -> None:
        self._room = asyncio.Semaphore(per_round)

    async def wait(self) -> None:
        async with self._room:
            await asyncio.sleep(0)

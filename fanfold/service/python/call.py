"""The run behind one call of `map` or `reduce`. It goes on only while a loop reads it."""

import asyncio
import secrets
from collections.abc import Awaitable, Callable
from typing import Any

from fanfold.policy.owner import OwnerPolicy
from fanfold.service.python.hosting import Host
from fanfold.service.python.jobs import Job


class Call:
    """It never continues another call's run, whose answers may be out of date.

    Reuse is what makes the same call cheap, since it knows all that a reply depends on.
    """

    def __init__(
        self, app: Host, prepare: Callable[[], Awaitable[Job]], policy: OwnerPolicy, **how: Any
    ) -> None:
        self._app = app
        self._prepare = prepare
        self._policy = policy
        # A key gives the id beforehand, so that a start that is interrupted can be stopped too.
        self._how: dict[str, Any] = how | {"agent": policy, "key": secrets.token_hex()}
        self._readers: set[object] = set()
        self._turn = asyncio.Lock()
        self.run_id = app.run_id(self._how["key"], policy.owner)
        self.job = Job()

    async def join(self, reader: object) -> None:
        app = self._app
        async with self._turn:
            self._readers.add(reader)
            app.followed.add(self.run_id)
            if not (run := await app.look_up(self.run_id)):
                self.job = await self._prepare()
                await app.suspend_orphans()
                await app.start({"tasks": [self.job.task]}, self.job.input, **self._how)
            elif run.status not in ("Running", "Completed"):
                await app.resume(run.id, budget=self._policy.budget)

    async def leave(self, reader: object) -> None:
        async with self._turn:
            self._readers.discard(reader)
            if not self._readers:
                await self._app.leave(self.run_id)

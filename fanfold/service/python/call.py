"""The run behind one call of `map` or `reduce`. It goes on only while a loop reads it."""

import asyncio
import secrets
from collections.abc import Awaitable, Callable

from fanfold.policy.owner import OwnerPolicy
from fanfold.service.python.hosting import HostedApp
from fanfold.service.python.operations import Operation


class CallRun:
    """It starts a run of its own, because another call's answers may be out of date."""

    def __init__(
        self,
        app: HostedApp,
        prepare: Callable[[], Awaitable[Operation]],
        policy: OwnerPolicy,
        *,
        fresh: bool,
        title: str,
    ) -> None:
        self._app = app
        self._prepare = prepare
        self._policy = policy
        self._fresh = fresh
        self._title = title
        self._readers: set[object] = set()
        self._turn = asyncio.Lock()
        self.run_id = ""
        self.operation = Operation()

    async def join(self, reader: object) -> None:
        app = self._app
        async with self._turn:
            self._readers.add(reader)
            if not (self.run_id and (run := await app.look_up(self.run_id))):
                self.operation = await self._prepare()
                await app.suspend_orphans()
                await self._start()
                return
            app.followed.add(run.id)
            if run.status not in ("Running", "Completed"):
                await app.resume(run.id, budget=self._policy.budget)

    async def leave(self, reader: object) -> None:
        async with self._turn:
            self._readers.discard(reader)
            if not self._readers:
                await self._app.leave(self.run_id)

    async def _start(self) -> None:
        # A key gives the id beforehand, so that a start that is interrupted can be stopped too.
        app, key = self._app, secrets.token_hex()
        self.run_id = app.run_id(key, self._policy.owner)
        app.followed.add(self.run_id)
        await app.start(
            {"tasks": [self.operation.task]},
            self.operation.input,
            agent=self._policy,
            key=key,
            fresh=self._fresh,
            title=self._title,
            job=app.job_name(self._title),
        )

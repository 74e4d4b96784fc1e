"""The run behind one call of `map` or `reduce`. It goes on only while a loop reads it."""

import asyncio
import secrets
import time
from collections.abc import Awaitable, Callable

from msgspec import to_builtins

from fanfold.orchestration.lifecycle import ORPHANED
from fanfold.orchestration.records import Run
from fanfold.policy.owner import OwnerPolicy
from fanfold.service.python.hosting import Host
from fanfold.service.python.jobs import Job
from fanfold.specialists.catalog import Agent
from fanfold.specialists.models import providers
from fanfold.values import canonical, digest, encode

ORPHAN_SECONDS = 24 * 3600
"""How long the answers in a killed program's run are taken to be current."""


class Call:
    """It starts a run of its own, because another call's answers may be out of date.

    Reuse makes that cheap after a kill. Without reuse, it takes up the run that was killed.
    """

    def __init__(
        self,
        app: Host,
        prepare: Callable[[], Awaitable[Job]],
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
        self.job = Job()

    async def join(self, reader: object) -> None:
        app = self._app
        async with self._turn:
            self._readers.add(reader)
            if not (self.run_id and (run := await app.look_up(self.run_id))):
                self.job = await self._prepare()
                await app.suspend_orphans()
                key, run = await self._take_key()
                if not run:
                    await self._start(key)
                    return
            app.followed.add(run.id)
            if run.status not in ("Running", "Completed"):
                await app.resume(run.id, budget=self._policy.budget)

    async def leave(self, reader: object) -> None:
        async with self._turn:
            self._readers.discard(reader)
            if not self._readers:
                await self._app.leave(self.run_id)

    async def _start(self, key: str) -> None:
        plan, input = {"tasks": [self.job.task]}, self.job.input
        await self._app.start(
            plan, input, agent=self._policy, key=key, fresh=self._fresh, title=self._title
        )

    async def _take_key(self) -> tuple[str, Run | None]:
        """The first key for this work that is unused or whose run was killed, and that run.

        A key gives the id beforehand, so that a start that is interrupted can be stopped too.
        """
        app, work = self._app, self._work()
        while True:
            key = f"{work}/{next(app.key_numbers[work])}" if work else secrets.token_hex()
            run = await app.look_up(run_id := app.run_id(key, self._policy.owner))
            if not run or _was_killed_lately(run):
                break
        self.run_id = run_id
        app.followed.add(run_id)
        return key, run

    def _work(self) -> str | None:
        """A digest of all that the answers depend on, or None if reuse keeps them."""
        catalog = self._app.catalog
        agent = catalog.agents.get(self.job.task["agent"])
        if not agent or (catalog.reuse and agent.reuse and not self._fresh):
            return None
        url = providers.seller(agent.model, catalog.env).url
        return digest(canonical(self.job.task), encode(self.job.input), url, _described(agent))


def _was_killed_lately(run: Run) -> bool:
    return run.fault == ORPHANED and run.created > time.time() - ORPHAN_SECONDS


def _described(agent: Agent) -> bytes:
    tools = [(tool.name, tool.description, tool.parameters) for tool in agent.tools]
    how = agent.model.name, to_builtins(agent.configuration)
    return canonical([agent.instructions, agent.response_schema, tools, how])

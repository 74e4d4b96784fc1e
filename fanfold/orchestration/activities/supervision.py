"""Keeps an attempt within the run's budgets, and finds the node whose tool kills the process.

A dying process can write nothing. So a node's `crashes` is raised in the store before the app's
code runs, and lowered afterwards: only a death leaves it raised. Every tool that was running shares
the blame at first. For its last chance a suspect runs alone, so that no bystander fails.
"""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import cached_property
from itertools import dropwhile
from typing import Self

from fanfold import limits
from fanfold.codes import Code
from fanfold.errors import Failure
from fanfold.logs import log
from fanfold.orchestration.activities.context import RunContext
from fanfold.orchestration.records import Node
from fanfold.specialists.turn import Quote
from fanfold.transcripts import Transcript
from fanfold.usage import Usage


class Supervision:
    """The `Supervisor` of one attempt."""

    def __init__(self, context: RunContext, node: Node) -> None:
        self._context = context
        self.node = node
        """The node as readers see it while the attempt goes on."""
        defer_after = context.defer_after
        self.defer_at = defer_after and asyncio.get_running_loop().time() + defer_after
        slots = context.run.allowance.slots
        self._reservations = [account.reservation(node.task, slots) for account in context.accounts]
        self._calls = 0

    @property
    def wants_economy(self) -> bool:
        return self._context.run.allowance.economy

    @property
    def is_trial(self) -> bool:
        return bool(self._context.run.trial)

    @cached_property
    def transcript(self) -> Transcript:
        id = self.node.id
        vertex = self._context.vertices[id.task]
        kind = f"agent {vertex.target}" if vertex.shape == "single" else id.task
        return Transcript(self._context.transcripts, str(id), kind)

    def fork(self) -> Self:
        return type(self)(self._context, self.node)

    def check_may_act(self, tool: str) -> None:
        if self.is_trial:
            message = f"the trial stopped before {tool}, which is not declared read-only"
            raise Failure(Code.TRIAL_WOULD_ACT, message)

    async def reserve(self, quote: Quote) -> int:
        if self._reservations[0].spent:
            # A crash during this request must not lose the count of the earlier ones.
            self._context.store.nodes.note(self._context.run.id, self.node)
        # A turn that waits at one account must hold nothing of a later one, or two could deadlock.
        short = list(dropwhile(lambda each: each.covers(quote), self._reservations))
        for each in short:
            each.release()
        for each in short:
            await each.reserve(quote)
        return min(each.cap(quote) for each in self._reservations)

    def settle(self, usage: Usage) -> None:
        for each in self._reservations:
            each.settle(usage)

    def close(self) -> None:
        for each in self._reservations:
            each.close()

    async def check_crashes(self) -> None:
        """Raise if the node has had its last chance."""
        if self.node.crashes >= limits.CRASHES:
            await self._context.store.runs.update(
                self._context.run.id, lambda run: run.but(crashing_nodes=run.crashing_nodes + 1)
            )
            message = f"the process died {limits.CRASHES} times while this node's code was running"
            raise Failure(Code.PROCESS_KILLED, message)

    @asynccontextmanager
    async def running_app_code(self) -> AsyncIterator[None]:
        """The node bears the blame for a death from here until it is next stored."""
        context, node = self._context, self.node
        await self.check_crashes()
        if context.run.crashing_nodes >= limits.CRASHING_NODES:
            message = f"{context.run.crashing_nodes} nodes have killed the process"
            raise Failure(Code.KEEPS_CRASHING, message)
        if alone := node.crashes == limits.CRASHES - 1:
            log.warning("node_runs_alone", crashes=node.crashes)
        async with context.app_code.hold(alone=alone):
            await context.store.nodes.put(context.run.id, node.but(crashes=node.crashes + 1))
            yield

    @asynccontextmanager
    async def calling_tool(self) -> AsyncIterator[None]:
        self._calls += 1
        try:
            async with self.running_app_code():
                yield
        finally:
            self._calls -= 1
            if not self._calls:
                self._context.store.nodes.note(self._context.run.id, self.node)

"""Gathers the first requests of a map's items into packs.

An item whose pack brought it no answer sends its own request, so that only its own failure can
fail it. A pack that fails as a whole is halved.
"""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack, closing
from contextvars import Context, copy_context
from dataclasses import dataclass, field
from time import monotonic

from fanfold.errors import Failure
from fanfold.logs import log
from fanfold.specialists.models import packed
from fanfold.specialists.models.request import Packing, Reply, Request, Send
from fanfold.specialists.turn import Clock, Turn
from fanfold.usage import Usage
from fanfold.waits import Wait, holding, shared_by

QUIET, LONGEST_WAIT = 0.5, 2.0
"""A pack that is not full leaves after so many seconds without a new item, or in all."""
STRAGGLERS = 0.03
"""Seconds for the items that started with a map's last one."""
NOTICEABLE_WAIT = 0.1
"""Seconds. Even items that start together take a while to fill a pack, and that is not logged."""
MARGIN = 1.5
"""Answers may be this much longer than those before them, and still fit the output cap."""


@dataclass(eq=False)
class _Item:
    request: Request
    turn: Turn
    answer: asyncio.Future[Reply | None] = field(default_factory=asyncio.Future)
    """None if it is to ask alone."""
    gathering: Wait = field(default_factory=lambda: Wait("pack", NOTICEABLE_WAIT))
    context: Context = field(default_factory=copy_context)
    """It leads to the item's own log."""


class Packer:
    def __init__(self) -> None:
        self._maps: dict[object, _Map] = {}

    async def __call__(self, send: Send, request: Request, turn: Turn) -> Reply:
        if not (request.packing and request.prompt and (place := request.prompt.place)):
            return await send(request, turn)
        # An edit to the specialist makes another `packing`, and so ends the packs before it.
        key = place.map, id(request.packing)
        if not (map := self._maps.get(key)):
            map = self._maps[key] = _Map(send, request.packing, place.at_once)
        map.members += 1
        try:
            return await map.ask(_Item(request, turn), is_last=place.is_last)
        finally:
            map.members -= 1
            if not map.members:
                self._maps.pop(key).close()


class _Map:
    """The items of one map that are in this process now."""

    def __init__(self, send: Send, packing: Packing, at_once: int) -> None:
        self.members = 0
        self._send = send
        self._packing = packing
        self._slots = asyncio.Semaphore(at_once)
        self._waiting: list[_Item] = []
        self._latest = 0.0
        """When the items that are waiting must leave."""
        self._timer: asyncio.TimerHandle | None = None
        self._packs: set[asyncio.Task[None]] = set()
        self._measuring = asyncio.Lock()

    async def ask(self, item: _Item, *, is_last: bool) -> Reply:
        with item.turn.clock.stopped(), item.gathering:
            self._add(item, is_last=is_last)
            if reply := await item.answer:
                return reply
        async with AsyncExitStack() as slot:
            with item.turn.clock.stopped():
                await slot.enter_async_context(holding(self._slots, "slot"))
            return await self._send(item.request, item.turn)

    def close(self) -> None:
        """Nobody is left to take an answer."""
        for each in filter(None, (self._timer, *self._packs)):
            each.cancel()

    def _add(self, item: _Item, *, is_last: bool) -> None:
        now = monotonic()
        if not self._waiting:
            self._latest = now + LONGEST_WAIT
        if is_last:
            self._latest = now + STRAGGLERS
        self._waiting.append(item)
        if self._timer:
            self._timer.cancel()
        if len(self._waiting) >= self._packing.size:
            self._flush()
        else:
            delay = min(QUIET, self._latest - now)
            self._timer = asyncio.get_running_loop().call_later(delay, self._flush)

    def _flush(self) -> None:
        items, self._waiting = self._waiting, []
        for item in items:
            item.gathering.end()
        self._packs.add(task := asyncio.create_task(self._settle(self._answer, items)))
        task.add_done_callback(self._packs.remove)

    async def _settle(
        self, work: Callable[[list[_Item]], Awaitable[None]], items: list[_Item]
    ) -> None:
        try:
            with shared_by([item.context for item in items]):
                await work(items)
        except Exception as error:
            # The pack's requests are in the log of its last item, so that one fails first.
            for item in (item for item in reversed(items) if not item.answer.done()):
                item.answer.set_exception(error)

    async def _answer(self, items: list[_Item]) -> None:
        if items[0].request.configuration.max_output_tokens and not self._packing.answer_tokens:
            # Until one pack has shown how long answers are, every other might be cut off too.
            async with holding(self._measuring, "slot"):
                if not self._packing.answer_tokens:
                    await self._answer_in_parts(items)
        await self._answer_in_parts(items)

    async def _answer_in_parts(self, items: list[_Item]) -> None:
        if len(items := [item for item in items if not item.answer.done()]) < 2:
            for item in items:
                _resolve(item, None)
            return
        expected = self._packing.answer_tokens * MARGIN
        if (count := packed.fitting([item.request for item in items], expected)) == len(items):
            if await self._try(items):
                return
            items[0].turn.usage.repairs += 1
            count //= 2
        parts = items[:count], items[count:]
        await asyncio.gather(*(self._settle(self._answer_in_parts, part) for part in parts))

    async def _try(self, items: list[_Item]) -> bool:
        """False if the pack has failed in a way that one of its items may have caused."""
        requests, usage = [item.request for item in items], Usage()
        try:
            async with holding(self._slots, "slot"):
                reply = await self._buy(packed.request_for(requests), items, usage)
        except (Failure, TimeoutError) as error:
            if isinstance(error, Failure) and error.severity in ("suspend", "fatal"):
                raise
            log.info("pack_failed", items=len(items), error=str(error) or "it timed out")
            return False
        finally:
            shares = usage.split(packed.weights(requests))
            for item, share in zip(items, shares, strict=True):
                item.turn.usage.add(share)
        answers = packed.answers(len(items), reply.message, self._packing.problems)
        if not any(answers):
            log.info("pack_failed", items=len(items), reply=reply.message.text)
            return False
        self._packing.answer_tokens = reply.usage.output_tokens / len(items)
        for item, answer, share in zip(items, answers, shares, strict=True):
            item.turn.usage.repairs += not answer
            _resolve(item, Reply(answer, usage=share, payload=reply.payload) if answer else None)
        return True

    async def _buy(self, request: Request, items: list[_Item], usage: Usage) -> Reply:
        """A pack has a turn of its own, so that it outlives any item that is stopped."""
        first = items[0].turn
        assert first.supervisor
        with closing(first.supervisor.fork()) as supervisor:
            for id, item in enumerate(items, 1):
                assert item.turn.supervisor
                item.turn.supervisor.transcript.refer_to(supervisor.transcript, id)
            turn = Turn(usage, first.requester, Clock(first.clock.left), in_run=True)
            turn.supervisor = supervisor
            async with turn.clock:
                return await self._send(request, turn)


def _resolve(item: _Item, reply: Reply | None) -> None:
    if not item.answer.done():
        item.answer.set_result(reply)

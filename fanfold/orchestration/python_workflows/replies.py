"""The replies of the superstep in flight, so that one which a budget stops is not paid twice."""

from collections import defaultdict
from contextlib import suppress
from typing import Any

from agent_framework import ChatResponse

from fanfold.orchestration.activities.context import RunContext
from fanfold.orchestration.python_workflows.pickles import Pickles

DOCUMENT = "superstep-replies"


class SuperstepReplies:
    """Each is pickled as it arrives, because the framework's tool loop goes on to change it."""

    def __init__(self, context: RunContext, pickles: Pickles) -> None:
        self._context = context
        self._pickles = pickles
        self._used: list[tuple[str, bytes]] = []
        self._spare: dict[str, list[bytes]] = defaultdict(list)

    async def restore(self) -> None:
        if body := await self._context.store.documents.get(self._context.run.id, DOCUMENT):
            # If this attempt fails, one of them may be the cause, so the next must buy its own.
            await self._context.put_document(DOCUMENT, b"")
            with suppress(Exception):  # What cannot be read is bought again.
                for key, reply in self._pickles.loads(body):
                    self._spare[key].append(reply)

    def take(self, key: str) -> ChatResponse[Any] | None:
        """Equal requests are separate samples, so each reply serves one."""
        if spare := self._spare.get(key):
            self._used.append((key, body := spare.pop(0)))
            with suppress(Exception):
                reply: ChatResponse[Any] = self._pickles.loads(body)
                return reply
        return None

    def add(self, key: str, reply: ChatResponse[Any]) -> None:
        with suppress(Exception):
            self._used.append((key, self._pickles.dumps(reply)))

    def forget(self) -> None:
        self._used.clear()
        self._spare.clear()

    async def save(self) -> None:
        spare = [(key, body) for key, bodies in self._spare.items() for body in bodies]
        await self._context.put_document(DOCUMENT, self._pickles.dumps(self._used + spare))

"""What is kept of a request that came with an idempotency key, for when it is sent again.

A receipt is stored as a chat that no agent owns. So requests with one key take turns across
servers, as a chat's messages do, and pruning deletes old receipts.
"""

from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass

from fanfold.errors import Conflict
from fanfold.orchestration.records import Message
from fanfold.service.app import BaseApp
from fanfold.service.chat.turns import OpenTurn
from fanfold.values import canonical, decode, digest

_OWNER = "(receipts)"
_RELEASED = Message("user", "")


@dataclass(frozen=True, slots=True)
class Receipt:
    app: BaseApp
    name: str
    fingerprint: str
    kept: str | None
    """What an earlier request with this key has kept, if one has."""

    async def save(self, text: str) -> None:
        """From now on, the key belongs to this body."""
        await self._store(Message("user", text, key=self.fingerprint))

    async def release(self) -> None:
        """Free the key of a request that did nothing, so that a corrected one may use it."""
        await self._store(_RELEASED)

    async def _store(self, message: Message) -> None:
        await self.app.store.chats.add(_OWNER, self.name, [message])


@asynccontextmanager
async def holding(app: BaseApp, key: Sequence[str], body: bytes) -> AsyncIterator[Receipt]:
    """Wait until no other request holds the key. Raises Conflict if it belongs to another body."""
    name, fingerprint = digest(*key), _fingerprint(body)
    async with app.turns.taking(OpenTurn(_OWNER, name, _RELEASED, None)):
        [last] = await app.store.chats.last(_OWNER, name, 1) or [_RELEASED]
        # The message names no run and no session, since the first request may be another caller's.
        if last.key not in (None, fingerprint):
            raise Conflict("this key was sent with another body; use a new key")
        yield Receipt(app, name, fingerprint, last.text if last.key else None)


def _fingerprint(body: bytes) -> str:
    """A sender may write the same JSON with other spaces, or with its fields in another order."""
    with suppress(ValueError, RecursionError):
        return digest(canonical(decode(body)))
    return digest(body)

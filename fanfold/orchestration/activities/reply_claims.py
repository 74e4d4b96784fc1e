"""Which stored reply answers a node's request.

Equal requests in one run are independent samples, so a reply serves at most one node of a run.
That node holds it, by having bought it or by a claim, and finds it again after a crash. A node that
finds none free buys another.

Where several are free, a node takes the one that was bought in its own place. Otherwise the
answers to equal rows would trade places from run to run, and all that reads them would be bought
again. In a map whose length has changed, places mean nothing, and replies go out in their order.
"""

import secrets
import time
from collections import OrderedDict
from collections.abc import Iterable
from typing import Self

from fanfold import limits, metrics
from fanfold.errors import Failure
from fanfold.orchestration.records import Node, Reply, Run
from fanfold.orchestration.stores.protocols import Store
from fanfold.orchestration.validity import original_id
from fanfold.usage import Usage
from fanfold.values import digest

SMALL_POOL = 8
"""A larger pool stays in memory, or a thousand equal requests would each read it again."""
POOLS_PER_SLOT = 16
"""Small pools are cached until their claims are surely stored. A node makes only a few."""


class _Pool:
    """The stored replies to one request, as one run sees them."""

    def __init__(
        self, run: Run, replies: list[Reply], claims: dict[str, str], private: bool
    ) -> None:
        self.held: dict[str, Reply] = {}
        """The reply that each node of the run holds."""
        self._free: dict[str, Reply] = {}
        self.outdated: list[Reply] = []
        """The replies that a fresh run is to replace."""
        lenders = run.series.lenders if run.series else ()
        for reply in sorted(replies, key=lambda each: (each.place, each.bought), reverse=True):
            if holder := reply.node if reply.run == run.id else claims.get(reply.id):
                self.held[holder] = reply
            elif reply.run in lenders or not (private or run.reuse == "fresh"):
                self._free[reply.id] = reply
            elif reply.bought < run.created:  # Two fresh runs at once keep each other's.
                self.outdated.append(reply)
        self._by_place = {reply.place: reply.id for reply in self._free.values()}

    def take(self, place: str) -> Reply | None:
        if own := self._free.pop(self._by_place.get(place, ""), None):
            return own
        return self._free.popitem()[1] if self._free else None


class RunReplies:
    """One process's view, for one epoch. If `shared`, other processes work on the run too."""

    def __init__(self, store: Store, run: Run, *, shared: bool) -> None:
        self.store = store
        self.run = run
        self.shared = shared
        self._pools: dict[str, _Pool] = {}
        self._small: OrderedDict[str, None] = OrderedDict()
        """The keys of the small pools, the least recently used first."""
        self._widths: dict[str, int | None] = {}

    async def pool(self, key: str, *, reload: bool, private: bool) -> _Pool | None:
        """None if the store has no reply to the request."""
        if reload or key not in self._pools:
            since = time.time() - limits.REUSE_SECONDS
            if not (replies := await self.store.replies.find(key, since)):
                return None
            claims = await self.store.replies.claims(self.run.id, key)
            # Another node may have read the same meanwhile, and taken a reply.
            if reload or key not in self._pools:
                self._pools[key] = _Pool(self.run, replies, claims, private)
                if len(replies) <= SMALL_POOL:
                    self._small[key] = None
        if key in self._small:
            self._small.move_to_end(key)
        if len(self._small) > POOLS_PER_SLOT * self.run.allowance.slots:
            del self._pools[self._small.popitem(last=False)[0]]
        return self._pools[key]

    def read_again(self, keys: Iterable[str]) -> None:
        """These requests have replies that were bought or claimed ahead, and are stored."""
        for key in keys:
            self._pools.pop(key, None)
            self._small.pop(key, None)

    async def place(self, node: Node) -> str:
        if node.index is None:
            return node.task
        if node.task not in self._widths:
            whole = await self.store.nodes.get(self.run.id, node.task)
            self._widths[node.task] = whole.width if whole else None
        return f"{node.task} {node.index:09} {self._widths[node.task]}"


class AttemptReplies:
    """The `Replies` of one call. With reuse off, they are `private` to the run's series."""

    def __init__(
        self, replies: RunReplies, node: Node, *, interrupted: bool, private: bool, call: int
    ) -> None:
        """Each `call` of a node holds replies of its own, so that its votes stay independent."""
        self._replies = replies
        self._store = replies.store.replies
        self._run = replies.run
        self._node = node
        self._call = f" #{call}" if call else ""
        self._name = f"{original_id(node)}{self._call}"
        self._interrupted = interrupted
        self._scope = [(self._run.series or self._run).id] if private else []
        self._used: list[Reply] = []
        self._pools: list[_Pool] = []
        self._key = self._place = ""

    async def find(self, request: bytes) -> Reply | None:
        run = self._run
        self._key = digest(run.agent, run.chat or "", request, *self._scope)[:32]
        self._place = self._place or await self._replies.place(self._node) + self._call
        if self._scope and not (self._interrupted or (run.series and run.series.lenders)):
            return None  # No reply can be there for it, so the store is not asked.
        # What an interrupted node bought or claimed may be known only to another worker.
        reload = self._interrupted and self._replies.shared
        if not (
            pool := await self._replies.pool(self._key, reload=reload, private=bool(self._scope))
        ):
            return None
        self._pools.append(pool)
        # A reply that it holds is already on its account, as spent or as saved. After a failure it
        # holds none, whatever a cached pool says.
        if not (reply := pool.held.get(self._name) if self._interrupted else None):
            if not (reply := await self._claim(pool)):
                return None
            self._node.usage.add(reply.usage.as_saving())
            metrics.reply_reused(reply.usage)
        self._used.append(reply)
        return reply

    async def _claim(self, pool: _Pool) -> Reply | None:
        while reply := pool.take(self._place):
            if not self._replies.shared:
                self._store.note_claim(self._run.id, self._name, reply)
                break
            if await self._store.claim(self._run.id, self._name, reply):
                break
        return reply

    def save(self, message: bytes, usage: Usage) -> None:
        self._store.add(reply := self.to_be_bought(message, usage))
        self._used.append(reply)

    def to_be_bought(self, message: bytes = b"", usage: Usage | None = None) -> Reply:
        """The record of a reply to the request for which `find` has just found none."""
        return Reply(
            key=self._key,
            id=secrets.token_hex(8),
            run=self._run.id,
            node=self._name,
            place=self._place,
            bought=time.time(),
            usage=usage or Usage(),
            message=message,
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        if not error:
            # Only now is there a good answer to put in the place of the old ones.
            for pool in self._pools:
                if pool.outdated:
                    self._store.forget(self._run.id, pool.outdated)
                    pool.outdated = []
        elif isinstance(error, Failure) and error.severity != "suspend":
            # Any reply that it bought may be what led it astray. One that another run bought has
            # served there, and its claim already keeps it from this run's next attempt.
            bought = [reply for reply in self._used if reply.run == self._run.id]
            self._store.forget(self._run.id, bought)

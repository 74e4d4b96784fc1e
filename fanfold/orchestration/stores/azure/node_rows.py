"""A run's nodes, in a partition of their own with the tallies over them.

task~TASK            a task's own node
item~TASK~INDEX      an item or a batch
tally~TASK~WRITER    what one process has added to the task's totals, or taken from them

A node and its writer's tally change in one transaction, so the totals are exact. No two
processes write the same tally, so workers do not hold each other up.
"""

import asyncio
import secrets
from collections import OrderedDict, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from copy import copy
from typing import Any, NamedTuple

from msgspec.json import Decoder
from msgspec.structs import astuple

from fanfold.orchestration.records import Node, State, Tally
from fanfold.orchestration.stores.azure.group_commit import GroupCommit
from fanfold.orchestration.stores.azure.reply_rows import ReplyRows, claims_of
from fanfold.orchestration.stores.azure.run_rows import read_run
from fanfold.orchestration.stores.azure.table import (
    TRANSACTION_BYTES,
    TRANSACTION_ROWS,
    AzureTable,
    Entity,
    etag_of,
    key,
    pauses,
    swap,
    under,
)
from fanfold.orchestration.stores.protocols import PAGE
from fanfold.orchestration.validity import replaces
from fanfold.usage import Usage
from fanfold.values import encode

REMEMBERED = 10_000

_node = Decoder(Node).decode
_tallies = Decoder(list[Tally]).decode


class Seen(NamedTuple):
    """A row as this process last saw it. If it has changed since, a write's ETag is refused."""

    etag: str | None = None
    record: bytes = b""


class Change(NamedTuple):
    name: str
    node: Node
    row: Entity


class NodeRows:
    def __init__(self, table: AzureTable, replies: ReplyRows) -> None:
        self._table = table
        self._replies = replies
        self._writer = secrets.token_hex(8)
        self._seen: OrderedDict[tuple[str, str], Seen] = OrderedDict()
        self._writes = GroupCommit(self._put)

    async def put(self, run_id: str, node: Node) -> None:
        await self._writes.write(run_id, node)

    def note(self, run_id: str, node: Node) -> None:
        # The caller goes on adding to the node's usage.
        self._writes.later(run_id, node.but(usage=copy(node.usage)))

    async def settle(self, run_id: str) -> None:
        await self._writes.settle(run_id)

    async def close(self) -> None:
        await self._writes.close()

    async def get(self, run_id: str, task: str, index: int | None = None) -> Node | None:
        row = await self._look(key("nodes", run_id), _name(task, index))
        return (await self._nodes([row]))[0] if row else None

    async def tasks(self, run_id: str) -> list[Node]:
        rows = await self._table.query(key("nodes", run_id), under("task"), select=["record"])
        return await self._nodes(rows)

    async def items(
        self,
        run_id: str,
        task: str,
        span: range,
        *,
        state: State | None = None,
        results: bool = False,
        limit: int = PAGE,
    ) -> list[Node]:
        rows = await self._table.query(
            key("nodes", run_id),
            (_name(task, span.start), _name(task, span.stop)),
            where={"state eq": state} if state else None,
            select=["record", "result"] if results else ["record"],
            limit=limit,
        )
        return await self._nodes(rows)

    async def _nodes(self, rows: Sequence[Entity]) -> list[Node]:
        records = await self._table.fetch_all([row["record"] for row in rows])
        results = await self._table.fetch_all([row.get("result") for row in rows])
        return [_node(each).but(result=body) for each, body in zip(records, results, strict=True)]

    async def tallies(self, run_id: str) -> list[Tally]:
        rows = await self._table.query(key("nodes", run_id), under("tally"), select=["record"])
        records = await self._table.fetch_all([row["record"] for row in rows])
        totals = _sum(tally for record in records for tally in _tallies(record))
        return [tally for tally in totals if tally.nodes > 0]

    async def delete(self, run_id: str) -> None:
        await self._table.erase(key("nodes", run_id))
        await self._table.clear(claims_of(run_id))

    async def _put(self, run_id: str, nodes: list[Node]) -> None:
        # A new epoch may begin between this look and the write. `replaces` still guards its nodes.
        (run, _), _ = await asyncio.gather(
            read_run(self._table, run_id), self._replies.settle(run_id)
        )
        partition = key("nodes", run_id)
        latest: dict[str, Node] = {}
        for node in nodes:
            name = _name(node.task, node.index)
            if run and node.epoch >= run.epoch and replaces(node, latest.get(name)):
                latest[name] = node
        changes = await asyncio.gather(*(self._change(partition, *one) for one in latest.items()))
        for group in _transactions(changes):
            await self._commit(partition, group)

    async def _change(self, partition: str, name: str, node: Node) -> Change:
        record = await self._table.stow(partition, encode(node.but(result=b"")))
        row: Entity = {"state": node.state, "record": record}
        if node.result:
            row["result"] = await self._table.stow(partition, node.result)
        return Change(name, node, row)

    async def _commit(self, partition: str, changes: list[Change]) -> None:
        names = {change.name for change in changes}
        names |= {self._tally(each.node) for each in changes if each.node.index is not None}
        for tries, pause in enumerate(pauses()):
            if tries:
                await asyncio.sleep(pause)
                await asyncio.gather(*(self._look(partition, name) for name in names))
            seen = {name: self._seen.get((partition, name), Seen()) for name in names}
            stored = {each.name: _node(r) for each in changes if (r := seen[each.name].record)}
            due = [each for each in changes if replaces(each.node, stored.get(each.name))]
            # A write that is left out meets no ETag check, so the row that forbids it may be out
            # of date. The next try reads it afresh.
            if len(due) < len(changes) and not tries:
                continue
            if not due or await self._write(partition, due, stored, seen):
                return

    async def _write(
        self, partition: str, due: list[Change], stored: dict[str, Node], seen: dict[str, Seen]
    ) -> bool:
        rows = {change.name: change.row for change in due}
        records = {change.name: encode(change.node.but(result=b"")) for change in due}
        moves: defaultdict[str, list[Tally]] = defaultdict(list)
        for name, node, _ in due:
            if node.index is not None:
                moves[self._tally(node)].append(_count(node, +1))
                moves[self._tally(node)] += [_count(stored[name], -1)] if name in stored else []
        for name, moved in moves.items():
            records[name] = encode(_sum([*_tallies(seen[name].record or b"[]"), *moved]))
            rows[name] = {"record": await self._table.stow(partition, records[name])}

        writes = [swap(name, row, seen[name].etag) for name, row in rows.items()]
        if not (etags := await self._table.commit(partition, writes)):
            return False
        for name, etag in zip(rows, etags, strict=True):
            self._remember(partition, name, Seen(etag, records[name]))
        return True

    def _tally(self, node: Node) -> str:
        return key("tally", node.task, self._writer)

    async def _look(self, partition: str, name: str) -> Entity | None:
        row = await self._table.get(partition, name)
        record = await self._table.fetch((row and row["record"]) or None)
        self._remember(partition, name, Seen(etag_of(row), record))
        return row

    def _remember(self, partition: str, name: str, seen: Seen) -> None:
        self._seen[partition, name] = seen
        self._seen.move_to_end((partition, name))
        if len(self._seen) > REMEMBERED:
            self._seen.popitem(last=False)


def _name(task: str, index: int | None) -> str:
    return key("task", task) if index is None else key("item", task, f"{max(index, 0):019}")


def _transactions(changes: Iterable[Change]) -> Iterator[list[Change]]:
    """Groups that each fit one transaction, with room for the tallies of their tasks."""
    group: list[Change] = []
    tasks: set[str] = set()
    size = 0
    for change in changes:
        group.append(change)
        tasks.add(change.node.task)
        size += sum(map(len, change.row.values()))
        if len(group) + len(tasks) > TRANSACTION_ROWS - 2 or size > TRANSACTION_BYTES:
            yield group
            group, tasks, size = [], set(), 0
    if group:
        yield group


def _count(node: Node, sign: int) -> Tally:
    parts: list[Any] = [n * sign if isinstance(n, int | float) else n for n in astuple(node.usage)]
    usage = Usage(*parts)
    return Tally(node.task, node.digest, node.epoch, node.state, sign, sign * node.size, usage)


def _sum(tallies: Iterable[Tally]) -> list[Tally]:
    groups = defaultdict(list)
    for tally in tallies:
        groups[tally.task, tally.digest, tally.epoch, tally.state].append(tally)
    totals = []
    for kind, group in groups.items():
        usage = Usage()
        for tally in group:
            usage.add(tally.usage)
        nodes, size = sum(each.nodes for each in group), sum(each.size for each in group)
        totals.append(Tally(*kind, nodes, size, usage))
    return totals

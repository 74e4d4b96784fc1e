"""Runs, and what belongs to them: documents, nodes and logs."""

import time
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from msgspec.json import Decoder

from fanfold.errors import NotFound
from fanfold.orchestration.node_id import NodeId
from fanfold.orchestration.records import Node, Run, State, Tally
from fanfold.orchestration.stores.protocols import PAGE
from fanfold.orchestration.stores.sql.database import Database, Transaction
from fanfold.orchestration.stores.watchers import Watchers
from fanfold.usage import Usage
from fanfold.values import decode, encode

if TYPE_CHECKING:
    from fanfold.logs import Entry

POLL = 0.2
"""Seconds until a change made by another process is noticed."""

_run = Decoder(Run).decode
_node = Decoder(Node).decode

_RUN = "SELECT record FROM runs WHERE id = ?"
_PUT_RUN = """
    INSERT INTO runs VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9)
    ON CONFLICT (id) DO UPDATE SET
        agent = ?2, session = ?3, created = ?4, epoch = ?5, active = ?6, owed = ?7,
        record = excluded.record, version = ?9
"""
_PUT_DOCUMENT = """
    INSERT INTO documents VALUES (?, ?, ?)
    ON CONFLICT (run, name) DO UPDATE SET body = excluded.body
"""
# The last line is `validity.replaces`, which must be decided inside the write.
_PUT_NODE = """
    INSERT INTO nodes SELECT
        ?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9, ?10, ?11, ?12, ?13, ?14, ?15, ?16,
        ?17, ?18, ?19, ?20, ?21, ?22
    WHERE (SELECT epoch FROM runs WHERE id = ?1) <= ?5
    ON CONFLICT (run, task, position) DO UPDATE SET
        digest = ?4, epoch = ?5, state = ?6, size = ?7, input_tokens = ?8, output_tokens = ?9,
        total_tokens = ?10, cost = ?11, record = excluded.record, result = excluded.result,
        cached_tokens = ?14, reasoning_tokens = ?15, tool_mistakes = ?16, bought_replies = ?17,
        reused_replies = ?18, saved_tokens = ?19, saved_cost = ?20, unpriced_models = ?21,
        repairs = ?22
    WHERE nodes.epoch < ?5 OR (nodes.epoch = ?5 AND nodes.state != 'completed')
"""


class SqlRuns:
    def __init__(self, database: Database) -> None:
        self.database = database
        self._watchers = Watchers(self.get, self._versions, POLL)

    async def create(self, run: Run, documents: Mapping[str, bytes]) -> bool:
        def create(transaction: Transaction) -> bool:
            if transaction.execute(_RUN, (run.id,)).fetchall():
                return False
            transaction.execute(_PUT_RUN, _run_row(run))
            for name, body in documents.items():
                transaction.execute(_PUT_DOCUMENT, (run.id, name, body))
            return True

        return await self.database.write(create)

    async def get(self, run_id: str) -> Run | None:
        rows = await self.database.read(_RUN, run_id)
        return _run(rows[0][0]) if rows else None

    async def update(self, run_id: str, change: Callable[[Run], Run | None]) -> Run:
        def update(transaction: Transaction) -> Run:
            if not (rows := transaction.execute(_RUN, (run_id,)).fetchall()):
                raise NotFound(f"no run has the id {run_id!r}")
            run = _run(rows[0][0])
            if changed := change(run):
                run = changed.but(version=run.version + 1, updated=time.time())
                transaction.execute(_PUT_RUN, _run_row(run))
            return run

        run = await self.database.write(update)
        self._watchers.wake(run_id, run.version)
        return run

    async def changed(self, run: Run, timeout: float) -> Run:
        return await self._watchers.changed(run, timeout)

    async def _versions(self, run_ids: Collection[str]) -> dict[str, int] | None:
        if not await self.database.may_have_changed():
            return None
        sql = "SELECT id, version FROM runs WHERE id IN (SELECT value FROM json_each(?))"
        return dict(await self.database.read(sql, encode(list(run_ids)).decode()))

    async def find(
        self,
        *,
        agent: str | None = None,
        session: str | None = None,
        active: bool = False,
        owed: bool = False,
        before: float | None = None,
        limit: int = 25,
    ) -> list[Run]:
        filters = {"agent = ?": agent, "session = ?": session, "created < ?": before}
        filters = {clause: value for clause, value in filters.items() if value is not None}
        where = " AND ".join([*filters, *["active"] * active, *["owed"] * owed]) or "true"
        sql = f"SELECT record FROM runs WHERE {where} ORDER BY created DESC LIMIT ?"
        return [
            _run(record) for (record,) in await self.database.read(sql, *filters.values(), limit)
        ]

    async def delete(self, run_id: str) -> None:
        def delete(transaction: Transaction) -> None:
            transaction.execute("DELETE FROM runs WHERE id = ?", (run_id,))
            for table in ("documents", "nodes", "tallies", "claims", "logs"):
                transaction.execute(f"DELETE FROM {table} WHERE run = ?", (run_id,))

        await self.database.write(delete)


@dataclass
class SqlDocuments:
    database: Database

    async def put(self, run_id: str, name: str, body: bytes) -> None:
        await self.database.execute(_PUT_DOCUMENT, run_id, name, body)

    async def get(self, run_id: str, name: str) -> bytes | None:
        sql = "SELECT body FROM documents WHERE run = ? AND name = ?"
        rows = await self.database.read(sql, run_id, name)
        return rows[0][0] if rows else None

    async def all(self, run_id: str) -> list[bytes]:
        rows = await self.database.read("SELECT body FROM documents WHERE run = ?", run_id)
        return [body for (body,) in rows]


@dataclass
class SqlNodes:
    database: Database

    async def put(self, run_id: str, node: Node) -> None:
        await self.database.execute(_PUT_NODE, run_id, *_node_row(node))

    def note(self, run_id: str, node: Node) -> None:
        self.database.later(_PUT_NODE, run_id, *_node_row(node))

    async def get(self, run_id: str, task: str, index: int | None = None) -> Node | None:
        sql = "SELECT record, result FROM nodes WHERE run = ? AND task = ? AND position = ?"
        rows = await self.database.read(sql, run_id, task, -1 if index is None else index)
        return _whole_node(*rows[0]) if rows else None

    async def tasks(self, run_id: str) -> list[Node]:
        sql = "SELECT record FROM nodes INDEXED BY task_nodes WHERE run = ? AND position = -1"
        return [_node(record) for (record,) in await self.database.read(sql, run_id)]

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
        sql = f"""
            SELECT record, {"result" if results else "NULL"} FROM nodes
            WHERE run = ?1 AND task = ?2 AND position >= ?3 AND position < ?4
                AND (?5 IS NULL OR state = ?5)
            ORDER BY position LIMIT ?6
        """
        rows = await self.database.read(
            sql, run_id, task, max(span.start, 0), span.stop, state, limit
        )
        return [_whole_node(*row) for row in rows]

    async def tallies(self, run_id: str) -> list[Tally]:
        rows = await self.database.read("SELECT * FROM tallies WHERE run = ? AND nodes > 0", run_id)
        return [
            Tally(task, digest, epoch, state, nodes, size, _usage(*usage))
            for _, task, digest, epoch, state, nodes, size, *usage in rows
        ]


@dataclass
class SqlLogs:
    database: Database

    def append(self, run_id: str, entry: "Entry") -> None:
        node = entry.get("node_id")
        task = node and NodeId.parse(node).task
        row = (run_id, task, node, str(entry.get("event"))[:60], encode(entry))
        sql = "INSERT INTO logs (run, task, node, event, record) VALUES (?, ?, ?, ?, ?)"
        self.database.later(sql, *row)

    async def read(
        self,
        run_id: str,
        *,
        node: str | None = None,
        events: Collection[str] | None = None,
        after: int = 0,
        limit: int = PAGE,
    ) -> list["Entry"]:
        sql = """
            SELECT seq, record FROM logs
            WHERE run = ?1 AND seq > ?2 AND (?3 IS NULL OR ?3 IN (task, node))
                AND (?4 IS NULL OR event IN (SELECT value FROM json_each(?4)))
            ORDER BY seq LIMIT ?5
        """
        wanted = None if events is None else encode(list(events)).decode()
        rows = await self.database.read(sql, run_id, after, node, wanted, limit)
        return [decode(record) | {"seq": seq} for seq, record in rows]


def _run_row(run: Run) -> tuple[Any, ...]:
    return (
        *(run.id, run.agent, run.session, run.created, run.epoch, run.active, run.owed),
        *(encode(run), run.version),
    )


def _node_row(node: Node) -> tuple[Any, ...]:
    usage = node.usage
    return (
        *(node.task, -1 if node.index is None else node.index, node.digest, node.epoch, node.state),
        *(node.size, usage.input_tokens, usage.output_tokens, usage.total_tokens, usage.cost),
        *(encode(node.but(result=b"")), node.result),
        *(usage.cached_tokens, usage.reasoning_tokens, usage.tool_mistakes),
        *(usage.bought_replies, usage.reused_replies, usage.saved_tokens, usage.saved_cost),
        encode(usage.unpriced_models) if usage.unpriced_models else None,
        usage.repairs,
    )


def _usage(*columns: Any) -> Usage:
    *counts, unpriced, repairs = columns
    usage = Usage(*counts)
    usage.repairs = repairs
    if unpriced:
        usage.cost, usage.unpriced_models = None, decode(unpriced)
    return usage


def _whole_node(record: bytes, result: bytes | None) -> Node:
    node = _node(record)
    return node.but(result=result) if result else node

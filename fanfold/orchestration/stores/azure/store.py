"""The `Store` protocol on Azure Storage."""

import asyncio
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from copy import copy
from typing import TYPE_CHECKING

from fanfold.errors import StoreError
from fanfold.orchestration.records import Message, Node, Run, State, Tally
from fanfold.orchestration.stores.azure.account import Account
from fanfold.orchestration.stores.azure.chat_rows import ChatRows
from fanfold.orchestration.stores.azure.group_commit import Lanes
from fanfold.orchestration.stores.azure.log_rows import LogRows
from fanfold.orchestration.stores.azure.node_rows import NodeRows
from fanfold.orchestration.stores.azure.run_rows import RunRows
from fanfold.orchestration.stores.azure.table import Table
from fanfold.orchestration.stores.protocols import PAGE, Store, Watchers
from fanfold.values import digest, encode

if TYPE_CHECKING:
    from fanfold.logs import Entry

POLL = 0.5
"""Seconds until a change made by another process is noticed."""


def open_azure_store(env: Mapping[str, str], folder: str = "") -> Store:
    """Call it on the event loop that will use it. It sends nothing until then."""
    return AzureStore(Account(env), store_name(env, folder))


def store_name(env: Mapping[str, str], folder: str = "") -> str:
    """The name of an app's table and container. Apps that share an account share neither."""
    scheduler = env.get("DURABLE_TASK_SCHEDULER_CONNECTION_STRING", "").lower().replace(" ", "")
    parts = dict(re.findall(r"(\w+)=([^;]*)", scheduler))
    hub = parts.get("taskhub") and f"{parts['taskhub']} {parts.get('endpoint', '').rstrip('/')}"
    app = (env.get("FANFOLD_STORE_NAME") or env.get("WEBSITE_SITE_NAME") or hub or folder).lower()
    if not app:
        raise StoreError("set FANFOLD_STORE_NAME to a name that no other app on this account has")
    return f"fanfold{re.sub('[^a-z0-9]', '', app)[:30]}{digest(app)[:12]}"


class AzureStore:
    def __init__(self, account: Account, name: str) -> None:
        table = Table(account, name)
        self._account = account
        self._loop = asyncio.get_running_loop()
        self._runs = RunRows(table)
        self._nodes = NodeRows(table)
        self._logs = LogRows(table)
        self._chats = ChatRows(table)
        self._node_lanes = Lanes(self._put_nodes)
        self._log_lanes = Lanes(self._logs.append)
        self._watchers = Watchers(self.run, POLL)
        self._closed = False

    async def create_run(self, run: Run, documents: Mapping[str, bytes]) -> bool:
        return await self._runs.create(run, documents)

    async def run(self, run_id: str) -> Run | None:
        return await self._runs.get(run_id)

    async def update_run(self, run_id: str, change: Callable[[Run], Run | None]) -> Run:
        await self._settle(run_id)
        run = await self._runs.update(run_id, change)
        self._watchers.wake(run_id)
        return run

    async def _settle(self, run_id: str) -> None:
        await asyncio.gather(self._node_lanes.settle(run_id), self._log_lanes.settle(run_id))

    async def changed(self, run: Run, timeout: float) -> Run:
        return await self._watchers.changed(run, timeout)

    async def runs(
        self,
        *,
        agent: str | None = None,
        session: str | None = None,
        active: bool = False,
        owed: bool = False,
        before: float | None = None,
        limit: int = 25,
    ) -> list[Run]:
        return await self._runs.find(agent, session, active, owed, before, limit)

    async def delete_run(self, run_id: str) -> None:
        await self._settle(run_id)
        # The record goes last: a deletion that is cut short is then found, and done again.
        await self._logs.delete(run_id)
        await self._nodes.delete(run_id)
        await self._runs.delete(run_id)

    async def put_document(self, run_id: str, name: str, body: bytes) -> None:
        await self._runs.put_document(run_id, name, body)

    async def document(self, run_id: str, name: str) -> bytes | None:
        return await self._runs.document(run_id, name)

    async def put_node(self, run_id: str, node: Node) -> None:
        await self._node_lanes.write(run_id, node)

    def note_node(self, run_id: str, node: Node) -> None:
        if not self._closed:
            # The caller goes on adding to the node's usage.
            self._node_lanes.later(run_id, node.but(usage=copy(node.usage)))

    async def _put_nodes(self, run_id: str, nodes: list[Node]) -> None:
        # The run may move on between this look and the write. Each node's own epoch covers that.
        if run := await self.run(run_id):
            await self._nodes.put(run_id, (node for node in nodes if node.epoch >= run.epoch))

    async def node(self, run_id: str, task: str, index: int | None = None) -> Node | None:
        return await self._nodes.get(run_id, task, index)

    async def task_nodes(self, run_id: str) -> list[Node]:
        return await self._nodes.tasks(run_id)

    async def nodes(
        self,
        run_id: str,
        task: str,
        start: int,
        stop: int,
        *,
        state: State | None = None,
        results: bool = False,
        limit: int = PAGE,
    ) -> list[Node]:
        return await self._nodes.items(run_id, task, range(start, stop), state, results, limit)

    async def tallies(self, run_id: str) -> list[Tally]:
        return await self._nodes.tallies(run_id)

    def log(self, run_id: str, entry: "Entry") -> None:
        # A tool that outlived its timeout may still log after everything has closed.
        with suppress(RuntimeError):
            self._loop.call_soon_threadsafe(self._log, run_id, encode(entry))

    def _log(self, run_id: str, line: bytes) -> None:
        if not self._closed:
            self._log_lanes.later(run_id, line)

    async def logs(
        self,
        run_id: str,
        *,
        node: str | None = None,
        events: Collection[str] | None = None,
        after: int = 0,
        limit: int = PAGE,
    ) -> list["Entry"]:
        await asyncio.sleep(0)  # Lets what `log` was just given reach its lane.
        await self._log_lanes.settle(run_id)
        return await self._logs.read(run_id, node, events, after, limit)

    async def add_messages(self, agent: str, session: str, messages: Sequence[Message]) -> None:
        await self._chats.add(agent, session, messages)

    async def messages(self, agent: str, session: str, limit: int) -> list[Message]:
        return await self._chats.last(agent, session, limit)

    async def delete_messages(self, before: float) -> None:
        await self._chats.delete(before, self._runs.delete)

    async def close(self) -> None:
        await asyncio.sleep(0)
        self._closed = True
        await asyncio.gather(self._node_lanes.close(), self._log_lanes.close())
        await self._account.close()

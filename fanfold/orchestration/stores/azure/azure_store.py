"""The whole store, in a storage account."""

import re
from collections.abc import Mapping
from contextlib import AsyncExitStack
from pathlib import Path

from fanfold.errors import StoreError
from fanfold.orchestration.stores.azure.account import Account
from fanfold.orchestration.stores.azure.chat_rows import ChatRows
from fanfold.orchestration.stores.azure.lease_rows import LeaseRows
from fanfold.orchestration.stores.azure.log_rows import LogRows
from fanfold.orchestration.stores.azure.migrations import MIGRATIONS
from fanfold.orchestration.stores.azure.node_rows import NodeRows
from fanfold.orchestration.stores.azure.reply_rows import ReplyRows
from fanfold.orchestration.stores.azure.run_rows import DocumentRows, RunRows
from fanfold.orchestration.stores.azure.table import AzureTable
from fanfold.orchestration.stores.protocols import Store
from fanfold.orchestration.stores.sql.queue_tables import SqlQueues, SqlTimers
from fanfold.orchestration.stores.sql.sqlite_store import Sqlite
from fanfold.values import digest

POLL = 2.0


def open_azure_store(env: Mapping[str, str], home: Path, folder: str = "") -> Store:
    """It sends nothing until it is used.

    Only `fanfold serve` reads the store's queues and timers, and one server serves a folder, so
    those stay in a file in `home`.
    """
    account, local = Account(env), Sqlite(home)
    table = AzureTable(account, store_name(env, folder), MIGRATIONS)
    replies, logs = ReplyRows(table), LogRows(table)
    nodes = NodeRows(table, replies)
    closing = AsyncExitStack()
    for part in (account, local, replies, nodes, logs):
        closing.push_async_callback(part.close)
    return Store(
        runs=RunRows(table, parts=(logs, nodes)),
        documents=DocumentRows(table),
        nodes=nodes,
        logs=logs,
        replies=replies,
        chats=ChatRows(table),
        queues=SqlQueues(local),
        timers=SqlTimers(local),
        leases=LeaseRows(table),
        shared=False,
        poll=POLL,
        shrink=local.shrink,
        close=closing.aclose,
    )


def store_name(env: Mapping[str, str], folder: str = "") -> str:
    """The name of an app's table and container. Apps that share an account share neither."""
    scheduler = env.get("DURABLE_TASK_SCHEDULER_CONNECTION_STRING", "").lower().replace(" ", "")
    parts = dict(re.findall(r"(\w+)=([^;]*)", scheduler))
    hub = parts.get("taskhub") and f"{parts['taskhub']} {parts.get('endpoint', '').rstrip('/')}"
    app = (env.get("FANFOLD_STORE_NAME") or env.get("WEBSITE_SITE_NAME") or hub or folder).lower()
    if not app:
        raise StoreError("set FANFOLD_STORE_NAME to a name that no other app on this account has")
    return f"fanfold{re.sub('[^a-z0-9]', '', app)[:30]}{digest(app)[:12]}"

"""The whole store, in one SQLite file."""

from pathlib import Path

from fanfold.orchestration.stores.protocols import Store
from fanfold.orchestration.stores.sql.chat_tables import SqlChats
from fanfold.orchestration.stores.sql.database import Database
from fanfold.orchestration.stores.sql.queue_tables import SqlQueues, SqlTimers
from fanfold.orchestration.stores.sql.reply_tables import SqlReplies
from fanfold.orchestration.stores.sql.run_tables import SqlDocuments, SqlLogs, SqlNodes, SqlRuns

POLL = 0.1


def open_sqlite_store(home: Path) -> Store:
    database = Database(home)
    database.open()
    return Store(
        runs=SqlRuns(database),
        documents=SqlDocuments(database),
        nodes=SqlNodes(database),
        logs=SqlLogs(database),
        replies=SqlReplies(database),
        chats=SqlChats(database),
        queues=SqlQueues(database),
        timers=SqlTimers(database),
        poll=POLL,
        shrink=database.shrink,
        close=database.close,
    )

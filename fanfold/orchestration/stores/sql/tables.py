"""A store, put together from the tables of one database."""

from fanfold.orchestration.stores.protocols import Store
from fanfold.orchestration.stores.sql.chat_tables import SqlChats
from fanfold.orchestration.stores.sql.database import Database
from fanfold.orchestration.stores.sql.lease_tables import SqlLeases
from fanfold.orchestration.stores.sql.queue_tables import SqlQueues, SqlTimers
from fanfold.orchestration.stores.sql.reply_tables import SqlReplies
from fanfold.orchestration.stores.sql.run_tables import SqlDocuments, SqlLogs, SqlNodes, SqlRuns


def store_in(database: Database, poll: float, *, shared: bool) -> Store:
    return Store(
        runs=SqlRuns(database),
        documents=SqlDocuments(database),
        nodes=SqlNodes(database),
        logs=SqlLogs(database),
        replies=SqlReplies(database),
        chats=SqlChats(database),
        queues=SqlQueues(database),
        timers=SqlTimers(database),
        leases=SqlLeases(database),
        shared=shared,
        poll=poll,
        shrink=database.shrink,
        close=database.close,
    )

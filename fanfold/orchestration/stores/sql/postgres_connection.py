"""Connecting to a store's schema in PostgreSQL, and using it. All of this blocks.

A pooler may run each transaction on another server connection, which it then lends to other
clients. So nothing here outlasts a transaction: no setting, lock or prepared statement.
"""

import re
from collections.abc import Mapping, Sequence
from typing import Any, Self

import psycopg
from psycopg.conninfo import conninfo_to_dict
from psycopg.sql import SQL, Identifier

from fanfold.errors import Invalid, Problem
from fanfold.logs import conceal
from fanfold.orchestration.stores.sql.migrations import MIGRATIONS, SqliteOnly, statements_after
from fanfold.orchestration.stores.sql.postgres_dialect import numbered, restored, translate
from fanfold.values import digest

Cursor = psycopg.ClientCursor[tuple[Any, ...]]
"""It prepares no statement, and can send several in one message."""

NAME_BYTES = 63
"""PostgreSQL cuts a longer name short, so two apps could end up in one schema."""
SENT_AT_ONCE = 4_000_000

_URL = re.compile(r"postgres(ql)?://([^@/]*@)?[^@]*")
# There is no `application_name`, because PgBouncer would pass it on to clients that have none.
_DEFAULTS = {
    # Without these, a server that vanishes from the network is waited for for hours.
    "connect_timeout": 10,
    "keepalives_idle": 10,
    "keepalives_interval": 5,
    "tcp_user_timeout": 30_000,
}
_ENTER = SQL("SET LOCAL search_path = {}; SET LOCAL lock_timeout = '30s'")
_BOOKKEEPING = """
    CREATE TABLE format (version INTEGER NOT NULL); INSERT INTO format VALUES (0);
    CREATE TABLE commits (writer TEXT PRIMARY KEY, number BIGINT NOT NULL, at TIMESTAMPTZ NOT NULL)
"""


class Schema:
    """Where one app's store is. As text, it is safe to show."""

    def __init__(self, env: Mapping[str, str]) -> None:
        self._settings = _settings(env["FANFOLD_STORE"].strip())
        self._name = env.get("FANFOLD_STORE_NAME", "").strip().lower() or "fanfold"
        if len(self._name.encode()) > NAME_BYTES:
            message = f"names a schema in PostgreSQL, so it may have {NAME_BYTES} bytes at most"
            raise Invalid(Problem("setting_invalid", "FANFOLD_STORE_NAME", message))
        self.lock = int(digest("fanfold", self._name)[:15], 16)
        """The advisory lock that whoever writes to it holds."""
        self.enter = _ENTER.format(Identifier(self._name)).as_string()
        """What each transaction begins with."""

    def __str__(self) -> str:
        return f"the store {self._name!r} in PostgreSQL"

    def connect(self) -> Cursor:
        """A new connection, to a schema that exists and has today's format."""
        cursor = Cursor(psycopg.connect(**self._settings, autocommit=True))
        try:
            if statements_after(self._version(cursor), self):
                self._migrate(cursor)
        except BaseException:
            cursor.connection.close()
            raise
        return cursor

    def read(self, cursor: Cursor, sql: str, parameters: Sequence[Any]) -> list[Any]:
        """The statements of one message are one transaction, so this takes one round trip."""
        return _last_rows(cursor.execute(f"{self.enter};{_bound(cursor, sql, parameters)}"))

    def _version(self, cursor: Cursor) -> int:
        sql = "SELECT 1 FROM pg_tables WHERE schemaname = current_schema AND tablename = 'format'"
        if not self.read(cursor, sql, ()):
            return 0
        return int(self.read(cursor, "SELECT version FROM format", ())[0][0])

    def _migrate(self, cursor: Cursor) -> None:
        transaction = Transaction(cursor, self)
        transaction.send()
        # Even IF NOT EXISTS needs a right that a user who was given the schema may lack.
        if not self.read(cursor, "SELECT 1 FROM pg_namespace WHERE nspname = ?", (self._name,)):
            cursor.execute(SQL("CREATE SCHEMA {}").format(Identifier(self._name)))
        if not (version := self._version(cursor)):
            cursor.execute(_BOOKKEEPING)
        for statement in statements_after(version, self):
            if not isinstance(statement, SqliteOnly):
                transaction.execute(statement, ())
        transaction.execute("UPDATE format SET version = ?", (len(MIGRATIONS),))
        transaction.commit()


class Transaction:
    """Statements are held back until rows are needed, so most commits take one round trip."""

    def __init__(self, cursor: Cursor, schema: Schema) -> None:
        self._cursor = cursor
        self._size = 0
        self._held = [
            "BEGIN ISOLATION LEVEL READ COMMITTED",
            schema.enter,
            # A process that freezes while it writes must not hold up the others for long.
            "SET LOCAL idle_in_transaction_session_timeout = '10s'",
            f"SELECT pg_advisory_xact_lock({schema.lock})",
        ]

    def execute(self, sql: str, parameters: Sequence[Any]) -> Self:
        if self._size > SENT_AT_ONCE:
            self.send()
        self._held.append(_bound(self._cursor, sql, parameters))
        self._size += len(self._held[-1])
        return self

    def send(self) -> None:
        statements, self._held, self._size = self._held, [], 0
        self._cursor.execute(";".join(statements))

    def fetchall(self) -> list[Any]:
        self.send()
        return _last_rows(self._cursor)

    def commit(self) -> None:
        self._held.append("COMMIT")
        self.send()


def _bound(cursor: Cursor, sql: str, parameters: Sequence[Any]) -> str:
    return cursor.mogrify(translate(sql), numbered(parameters))


def _last_rows(cursor: Cursor) -> list[Any]:
    while cursor.nextset():
        pass
    return restored(cursor.fetchall())


def _settings(url: str) -> dict[str, Any]:
    # A stray `@` or `/` would make part of the password a host's name, which errors quote.
    try:
        parameters = conninfo_to_dict(url) if _URL.fullmatch(url) else None
    except (psycopg.Error, UnicodeError):  # These quote the URL.
        parameters = None
    if parameters is None:
        message = (
            "is not a URL like postgresql://USER:PASSWORD@HOST:5432/DATABASE; "
            "in the password, write @ as %40, / as %2F, % as %25 and a space as %20"
        )
        raise Invalid(Problem("setting_invalid", "FANFOLD_STORE", message))
    if password := parameters.get("password"):
        conceal(url)
        conceal(str(password))
    return _DEFAULTS | parameters | {"client_encoding": "UTF8"}

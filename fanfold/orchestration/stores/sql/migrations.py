"""The schema, as the steps that build it. Append only: the format version counts the steps.

Columns are for what queries select by; each `record` is the whole struct. A reply's is
MessagePack, and the others are JSON.
"""

from fanfold.errors import StoreError


class SqliteOnly(str):
    """It rewrites rows of format version 1, which no PostgreSQL store ever had."""


_FIRST_SUMS = ("size", "input_tokens", "output_tokens", "total_tokens")
_DETAILS = {
    **dict.fromkeys(("cached_tokens", "reasoning_tokens", "tool_mistakes"), "INTEGER"),
    **dict.fromkeys(("bought_replies", "reused_replies", "saved_tokens"), "INTEGER"),
    "saved_cost": "REAL",
}


def _counting(sums: tuple[str, ...], latest: tuple[str, ...] = ()) -> tuple[str, str]:
    """The triggers that keep `tallies`, so a status costs the same for ten items as a million.

    Of each column in `latest`, a tally keeps the last value that was not NULL.
    """
    changes = [f"{name} = tallies.{name} + excluded.{name}" for name in sums]
    changes += (f"{name} = coalesce(excluded.{name}, tallies.{name})" for name in latest)

    def count(row: str, sign: str) -> str:
        values = [*(f"{sign}{row}.{name}" for name in sums), *(f"{row}.{name}" for name in latest)]
        return f"""
            INSERT INTO tallies (
                run, task, digest, epoch, state, nodes, cost, {", ".join(sums + latest)}
            ) VALUES (
                {row}.run, {row}.task, {row}.digest, {row}.epoch, {row}.state, {sign}1,
                {sign}{row}.cost, {", ".join(values)}
            ) ON CONFLICT (run, task, digest, epoch, state) DO UPDATE SET
                nodes = tallies.nodes + excluded.nodes,
                cost = coalesce(tallies.cost + excluded.cost, tallies.cost, excluded.cost),
                {", ".join(changes)};
        """

    return (
        f"""CREATE TRIGGER count_new AFTER INSERT ON nodes WHEN new.position >= 0 BEGIN
            {count("new", "+")}
        END""",
        f"""CREATE TRIGGER count_changed AFTER UPDATE ON nodes WHEN new.position >= 0 BEGIN
            {count("old", "-")}
            {count("new", "+")}
        END""",
    )


MIGRATIONS: tuple[tuple[str, ...], ...] = (
    (
        """CREATE TABLE runs (
            id TEXT PRIMARY KEY, agent TEXT NOT NULL, session TEXT, created REAL NOT NULL,
            epoch INTEGER NOT NULL, active BOOLEAN NOT NULL, owed BOOLEAN NOT NULL,
            record BLOB NOT NULL
        )""",
        "CREATE INDEX runs_by_age ON runs (created)",
        "CREATE INDEX runs_by_session ON runs (session, created) WHERE session IS NOT NULL",
        "CREATE INDEX runs_active ON runs (created) WHERE active",
        "CREATE INDEX runs_owed ON runs (created) WHERE owed",
        """CREATE TABLE documents (
            run TEXT NOT NULL, name TEXT NOT NULL, body BLOB NOT NULL, PRIMARY KEY (run, name)
        )""",
        # A task's own node has the position -1.
        """CREATE TABLE nodes (
            run TEXT NOT NULL, task TEXT NOT NULL, position INTEGER NOT NULL,
            digest TEXT NOT NULL, epoch INTEGER NOT NULL, state TEXT NOT NULL,
            size INTEGER NOT NULL, input_tokens INTEGER NOT NULL, output_tokens INTEGER NOT NULL,
            total_tokens INTEGER NOT NULL, cost REAL, record BLOB NOT NULL, result BLOB NOT NULL,
            PRIMARY KEY (run, task, position)
        )""",
        "CREATE INDEX task_nodes ON nodes (run) WHERE position = -1",
        """CREATE TABLE tallies (
            run TEXT, task TEXT, digest TEXT, epoch INTEGER, state TEXT, nodes INTEGER,
            size INTEGER, input_tokens INTEGER, output_tokens INTEGER, total_tokens INTEGER,
            cost REAL, PRIMARY KEY (run, task, digest, epoch, state)
        ) WITHOUT ROWID""",
        *_counting(_FIRST_SUMS),
        """CREATE TABLE logs (
            seq INTEGER PRIMARY KEY, run TEXT NOT NULL, task TEXT, node TEXT, event TEXT,
            record BLOB NOT NULL
        )""",
        "CREATE INDEX logs_by_run ON logs (run)",
        """CREATE TABLE messages (
            seq INTEGER PRIMARY KEY, agent TEXT NOT NULL, session TEXT NOT NULL,
            created REAL NOT NULL, record BLOB NOT NULL
        )""",
        "CREATE INDEX messages_by_session ON messages (agent, session)",
        # A message with a `fault` has been set aside.
        """CREATE TABLE queued (
            id TEXT PRIMARY KEY, queue TEXT NOT NULL, sent REAL NOT NULL, due REAL NOT NULL,
            deliveries INTEGER NOT NULL, fault BLOB, body BLOB NOT NULL
        )""",
        "CREATE INDEX queued_by_due ON queued (queue, due) WHERE fault IS NULL",
        "CREATE INDEX queued_aside ON queued (sent) WHERE fault IS NOT NULL",
        "CREATE TABLE timers (name TEXT PRIMARY KEY, schedule TEXT NOT NULL, last REAL NOT NULL)",
    ),
    (
        """CREATE TABLE attachments (
            agent TEXT NOT NULL, session TEXT NOT NULL, name TEXT NOT NULL, body BLOB NOT NULL,
            PRIMARY KEY (agent, session, name)
        )""",
        # Version 1 kept them as documents of a made-up run, each named by the hash of its body.
        SqliteOnly("""WITH attached AS MATERIALIZED (
            SELECT name, min(rowid) AS id FROM documents WHERE run GLOB 'chat-*' GROUP BY name
        )
        INSERT OR IGNORE INTO attachments
        SELECT agent, session, attached.name, body FROM messages
        JOIN attached ON attached.name = json_extract(CAST(record AS TEXT), '$.attachment')
        JOIN documents ON documents.rowid = attached.id"""),
        SqliteOnly("DELETE FROM documents WHERE run GLOB 'chat-*'"),
        *(
            f"ALTER TABLE {table} ADD COLUMN {name} {kind} DEFAULT 0"
            for table in ("nodes", "tallies")
            for name, kind in _DETAILS.items()
        ),
        *(f"ALTER TABLE {table} ADD COLUMN unpriced_models BLOB" for table in ("nodes", "tallies")),
        "DROP TRIGGER count_new",
        "DROP TRIGGER count_changed",
        *_counting((*_FIRST_SUMS, *_DETAILS), ("unpriced_models",)),
        """CREATE TABLE replies (
            key TEXT NOT NULL, id TEXT NOT NULL, bought REAL NOT NULL, record BLOB NOT NULL,
            PRIMARY KEY (key, id)
        )""",
        "CREATE INDEX replies_by_age ON replies (bought)",
        """CREATE TABLE claims (
            run TEXT, key TEXT, reply TEXT, node TEXT NOT NULL, PRIMARY KEY (run, key, reply)
        ) WITHOUT ROWID""",
        "ALTER TABLE runs ADD COLUMN version INTEGER",
        SqliteOnly(
            "UPDATE runs SET version = coalesce(json_extract(CAST(record AS TEXT), '$.version'), 0)"
        ),
        """CREATE TABLE leases (
            name TEXT, holder TEXT, until REAL NOT NULL, terms BLOB NOT NULL,
            PRIMARY KEY (name, holder)
        ) WITHOUT ROWID""",
    ),
    (
        # Each write of a lease deletes those that have run out, and jobs leave many long ones.
        "CREATE INDEX leases_by_end ON leases (until)",
        *(f"ALTER TABLE {t} ADD COLUMN repairs INTEGER DEFAULT 0" for t in ("nodes", "tallies")),
        "DROP TRIGGER count_new",
        "DROP TRIGGER count_changed",
        *_counting((*_FIRST_SUMS, *_DETAILS, "repairs"), ("unpriced_models",)),
    ),
)


def statements_after(version: int, store: object) -> list[str]:
    """The statements that bring a store of that format version to today's."""
    if version > len(MIGRATIONS):
        raise StoreError(
            f"{store} has format version {version}, and this Fanfold reads up to "
            f"{len(MIGRATIONS)}; upgrade Fanfold"
        )
    return [statement for migration in MIGRATIONS[version:] for statement in migration]

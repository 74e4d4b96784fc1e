"""Which store and which engine the settings ask for. Each is imported only once it is chosen."""

from collections.abc import Callable, Mapping
from importlib.util import find_spec
from pathlib import Path

from fanfold.errors import Invalid, Problem, suggest
from fanfold.orchestration.engines.durable.settings import Settings
from fanfold.orchestration.engines.protocol import Engine
from fanfold.orchestration.stores.protocols import Store
from fanfold.orchestration.stores.sql.sqlite_store import open_sqlite_store

Env = Mapping[str, str]
OpenStore = Callable[[Path, Env], Store]
OpenEngine = Callable[[Path, Env, Store], Engine]
"""Each is given the app's folder and settings, on the event loop that will use what it opens."""

ENGINES = ("embedded", "durable", "temporal")
STORES = ("sqlite", "azure", "postgresql://…")
_EXTRAS = {
    "durable": ("azure", "durabletask"),
    "azure": ("azure", "durabletask"),
    "temporal": ("temporal", "temporalio"),
}
"""For each choice that needs one: Fanfold's extra, and a module that comes with it."""


def home(root: Path, env: Env) -> Path:
    return Path(env.get("FANFOLD_HOME") or root / ".fanfold").expanduser().absolute()


def engine_name(env: Env) -> str:
    return _choice(env, "FANFOLD_ENGINE", "an engine", ENGINES, "embedded")


def store_name(env: Env) -> str:
    if env.get("FANFOLD_STORE", "").strip().lower().startswith("postgres"):
        if not find_spec("psycopg"):
            message = "PostgreSQL needs Fanfold's postgres extra"
            raise Invalid(Problem("extra_missing", "FANFOLD_STORE", message))
        return "postgres"
    # Workers on several machines need a store that all of them can reach.
    usual = "azure" if engine_name(env) == "durable" else "sqlite"
    return _choice(env, "FANFOLD_STORE", "a store", STORES, usual)


def _choice(env: Env, setting: str, what: str, names: tuple[str, ...], default: str) -> str:
    name = env.get(setting, "").strip().lower() or default
    if name not in names:
        # The value is not quoted, because it may be a connection string.
        raise Invalid(Problem("setting_invalid", setting, f"is not {what}; {suggest(name, names)}"))
    if name in _EXTRAS and not find_spec(_EXTRAS[name][1]):
        message = f"{name} needs Fanfold's {_EXTRAS[name][0]} extra"
        raise Invalid(Problem("extra_missing", setting, message))
    return name


def store_may_exist(root: Path, env: Env) -> bool:
    """It is False if opening the store would leave a new folder behind."""
    return store_name(env) != "sqlite" or home(root, env).exists()


def open_store(root: Path, env: Env) -> Store:
    if store_name(env) == "sqlite":
        return open_sqlite_store(home(root, env))
    if store_name(env) == "postgres":
        from fanfold.orchestration.stores.sql.postgres_store import open_postgres_store

        return open_postgres_store(env)
    if engine_name(env) == "durable" and not env.get("FANFOLD_STORE_NAME"):
        Settings.of(env)  # The store is then named after the hub, so a mistake there comes first.
    from fanfold.orchestration.stores.azure.azure_store import open_azure_store

    return open_azure_store(env, home(root, env))


def open_engine(root: Path, env: Env, store: Store) -> Engine:
    if engine_name(env) == "embedded":
        from fanfold.orchestration.engines.embedded import EmbeddedEngine

        return EmbeddedEngine(home(root, env), store)
    if engine_name(env) == "temporal":
        from fanfold.orchestration.engines.temporal.connection import TemporalConnection
        from fanfold.orchestration.engines.temporal.engine import TemporalEngine

        return TemporalEngine(store, TemporalConnection(env))
    from fanfold.orchestration.engines.durable.connection import Connection
    from fanfold.orchestration.engines.durable.engine import DurableEngine

    connection = Connection(Settings.of(env))
    return DurableEngine(store, lambda: connection.client, connection.close)

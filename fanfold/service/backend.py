"""Which store and which engine the settings ask for. Each is imported only once it is chosen."""

from collections.abc import Mapping
from importlib.util import find_spec
from pathlib import Path

from fanfold.errors import Invalid, Problem, suggest
from fanfold.orchestration.engines.durable.settings import Settings
from fanfold.orchestration.engines.protocol import Engine
from fanfold.orchestration.stores.protocols import Store
from fanfold.orchestration.stores.sql.run_tables import SqliteStore

ENGINES = ("embedded", "durable")


def home(root: Path, env: Mapping[str, str]) -> Path:
    return Path(env.get("FANFOLD_HOME") or root / ".fanfold").expanduser().absolute()


def is_durable(env: Mapping[str, str]) -> bool:
    name = env.get("FANFOLD_ENGINE", "").strip().lower() or "embedded"
    if name not in ENGINES:
        message = f"{name[:100]!r} is not an engine; {suggest(name, ENGINES)}"
        raise Invalid(Problem("setting_invalid", "FANFOLD_ENGINE", message))
    if name == "durable" and not find_spec("durabletask"):
        message = "the durable engine needs Fanfold's azure extra"
        raise Invalid(Problem("extra_missing", "FANFOLD_ENGINE", message))
    return name == "durable"


def open_store(root: Path, env: Mapping[str, str]) -> Store:
    if not is_durable(env):
        return SqliteStore(home(root, env))
    if not env.get("FANFOLD_STORE_NAME"):
        Settings.of(env)  # The store is then named after the hub, so a mistake there comes first.
    from fanfold.orchestration.stores.azure.store import open_azure_store

    return open_azure_store(env)


def remote_engine(env: Mapping[str, str], store: Store) -> Engine | None:
    """The engine, if it runs in other processes than this one."""
    if not is_durable(env):
        return None
    from fanfold.orchestration.engines.durable.connection import Connection
    from fanfold.orchestration.engines.durable.engine import DurableEngine

    connection = Connection(Settings.of(env))
    return DurableEngine(store, lambda: connection.client, connection.close)

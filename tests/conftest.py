import gc

import pytest

from fanfold.service.cli.process import GC_THRESHOLDS
from fanfold.testing import ScriptedModel
from tests.azurite import running_azurite
from tests.postgres import running_postgres

pytest_plugins = ["tests.selection", "tests.forks"]


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """Imported modules live to the end, so the garbage collector need never look at them."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.set_threshold(*GC_THRESHOLDS)
        gc.enable()


@pytest.fixture
def model():
    """Repeats each prompt until a test gives it another `script`."""
    with ScriptedModel(lambda request: f"re: {request.prompt}") as scripted:
        yield scripted


@pytest.fixture
def full_packs(monkeypatch):
    """A pack leaves only when it is full, so that a busy machine cannot make it smaller."""
    for wait in ("QUIET", "LONGEST_WAIT", "STRAGGLERS"):
        monkeypatch.setattr(f"fanfold.specialists.models.wrappers.packing.{wait}", 60)


@pytest.fixture(scope="session")
def azurite(tmp_path_factory):
    """A connection string. Tests share the account: give each its own `FANFOLD_STORE_NAME`."""
    with running_azurite(tmp_path_factory.mktemp("azurite")) as connection_string:
        yield connection_string


@pytest.fixture(scope="session")
def temporal():
    """Temporal's server. Tests share it: point each at it with `new_env()`."""
    from tests.temporal import Temporal

    with Temporal() as running:
        yield running


@pytest.fixture(scope="session")
def postgres():
    """A server that tests share. Each call of its `env` names a new store."""
    with running_postgres() as server:
        yield server


@pytest.fixture
def hub(monkeypatch):
    """A task hub on loopback. Its `env` points an app at it."""
    from tests.hub import Hub, hasten_workers

    hasten_workers(monkeypatch)
    with Hub() as running:
        yield running

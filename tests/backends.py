"""Which backends a test runs on. `--all-backends` runs the whole matrix, as `.ci/run` does.

Without it, a case that has the mark `secondary_backend` runs only if its test is about durability.
"""

import pytest


def backends(primary, *others):
    """Parameters, of which every test gets the first."""
    return [primary, *(pytest.param(each, marks=pytest.mark.secondary_backend) for each in others)]


def pytest_addoption(parser):
    parser.addoption("--all-backends", action="store_true", help="run each test on every backend")


def pytest_collection_modifyitems(config, items):
    if not config.getoption("--all-backends"):
        config.hook.pytest_deselected(items=[item for item in items if not _is_wanted(item)])
        items[:] = filter(_is_wanted, items)


def _is_wanted(item):
    return item.get_closest_marker("durability") or not item.get_closest_marker("secondary_backend")

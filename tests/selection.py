"""Which tests run. `--all` runs every one, as `.ci/run` does.

Without it, `slow` cases are left out, and a `secondary_backend` case runs only if its test is about
durability.
"""

import pytest


def backends(primary, *others):
    """Parameters, of which every test gets the first."""
    return [primary, *(pytest.param(each, marks=pytest.mark.secondary_backend) for each in others)]


def slow(*parameters):
    """Parameters that only `--all` runs."""
    return [pytest.param(each, marks=pytest.mark.slow) for each in parameters]


def pytest_addoption(parser):
    parser.addoption("--all", action="store_true", help="run slow tests too, and on every backend")


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(config, items):
    """This comes last, because a folder may mark its own tests."""
    if not config.getoption("--all"):
        config.hook.pytest_deselected(items=[item for item in items if not _is_wanted(item)])
        items[:] = filter(_is_wanted, items)


def _is_wanted(item):
    marks = {mark.name for mark in item.iter_markers()}
    return "slow" not in marks and ("durability" in marks or "secondary_backend" not in marks)

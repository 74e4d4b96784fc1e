"""Python processes that start quickly, as forks of one that has already imported Fanfold.

Each is a real process, with its own streams, environment, signals and exit status. But forks share
their imports and their hash seed, so a test that is about either starts a fresh interpreter.
`--fresh-interpreters` makes every test do so, as `.ci/run` does.
"""

import subprocess
import sys
from types import SimpleNamespace

import pytest

from tests.forks.client import Server

IMPORTED = """
    fanfold:App fanfold.service.cli fanfold.service.http.server fanfold.specialists.agent_loop
    fanfold.specialists.models.openai_apis genai_prices.data openai.resources.chat
    openai.resources.responses psutil rich.live rich.progress uvloop
"""
QUERIES = "fanfold.data.queries.database"

_programs = Server(IMPORTED.split())
# A sandbox's memory is measured, so it must hold no more than a fresh one would.
_sandboxes = Server([QUERIES])
_forking = False


def pytest_addoption(parser):
    parser.addoption("--fresh-interpreters", action="store_true", help="fork no Python process")


def pytest_configure(config):
    global _forking
    # On macOS, system libraries do not survive a fork.
    _forking = sys.platform == "linux" and not config.getoption("--fresh-interpreters")
    config.add_cleanup(_programs.close)
    config.add_cleanup(_sandboxes.close)


def start_python(*arguments, fresh=False, **how):
    """Like `Popen` for `python`. An option of the interpreter's own needs a fresh one."""
    if _forking and not fresh and arguments[0] in ("-m", "-c"):
        return _programs.fork(arguments, **how)
    return subprocess.Popen([sys.executable, *arguments], **how)


def run_python(*arguments, **how):
    """Like `subprocess.run`, with the output captured as text."""
    pipes = dict.fromkeys(("stdout", "stderr"), subprocess.PIPE)
    with start_python(*arguments, encoding="utf-8", **pipes, **how) as process:
        try:
            out, err = process.communicate()
        finally:
            process.kill()
    return subprocess.CompletedProcess(arguments, process.returncode, out, err)


@pytest.fixture(autouse=True)
def forked_sandboxes(request):
    """Queries run in forks too, unless the test is marked `fresh_sandbox`."""

    def start(command, **how):
        if command[-1] == QUERIES:
            return _sandboxes.fork(["-m", QUERIES], **how)
        return subprocess.Popen(command, **how)

    with pytest.MonkeyPatch.context() as patch:
        if _forking and not request.node.get_closest_marker("fresh_sandbox"):
            forking = SimpleNamespace(**vars(subprocess) | {"Popen": start})
            patch.setattr("fanfold.data.sandbox.subprocess", forking)
        yield

"""Gives each contender an environment of its own, with bytecode."""

import os
import shutil
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

from benchmarks.harness import ROOT

SCRIPTS = Path(__file__).parent / "contenders"
RELEASES = {"Fanfold 0.2.0": "83c9cf4"}


@contextmanager
def installed(names):
    """Each environment's folder, by name. FANFOLD_PEERS may name a folder that keeps the peers."""
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(os.environ.get("FANFOLD_PEERS") or temporary).resolve()
        folder.mkdir(parents=True, exist_ok=True)
        yield {name: install(name, folder) for name in names}


def install(name, environments):
    environment = environments / name
    done = environment / "installed"
    if done.exists() and name != "Fanfold":
        return environment
    shutil.rmtree(environment, ignore_errors=True)
    with tempfile.TemporaryDirectory() as scratch:

        def uv(*words):
            subprocess.run(["uv", "-q", *words], cwd=scratch, check=True)

        if name.startswith("Fanfold"):
            uv("build", "--wheel", source(name, Path(scratch)), "--out-dir", ".")
            wanted = Path(scratch).glob("*.whl")
        else:
            wanted = "-r", script(name)
        uv("venv", "--python", sys.executable, environment)
        uv("pip", "install", "--python", environment, "--compile-bytecode", *wanted)
    done.touch()
    return environment


def source(name, scratch):
    if name not in RELEASES:
        return ROOT
    archive = scratch / "source.zip"
    subprocess.run(["git", "archive", "--output", archive, RELEASES[name]], cwd=ROOT, check=True)
    shutil.unpack_archive(archive, scratch / "source")
    return scratch / "source"


def script(name, folder=SCRIPTS):
    """The scripts in the default folder pin the versions."""
    return folder / f"with_{name.lower()}.py"

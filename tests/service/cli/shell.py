"""Runs `fanfold` as a user does: in a process of its own, in a folder, with a bare environment."""

import json
import os
import subprocess
import time
from dataclasses import dataclass

from tests.forks import start_python

KEPT = ("PATH", "HOME", "SYSTEMROOT")


@dataclass
class Ended:
    code: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


class Shell:
    def __init__(self, folder, env=None):
        self.folder = folder
        self.env = {name: os.environ[name] for name in KEPT if name in os.environ}
        self.env |= env or {}
        self._started = []

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for process in self._started:
            with process:
                process.kill()

    def start(self, *words, python=(), **how):
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        command = *python, "-m", "fanfold", *words
        process = start_python(
            *command, cwd=self.folder, env=self.env, encoding="utf-8", **pipes | how
        )
        self._started.append(process)
        return process

    def __call__(self, *words, typed=None, python=()):
        return finish(self.start(*words, python=python), typed)

    def save(self, name, value):
        (self.folder / name).write_text(json.dumps(value), encoding="utf-8")
        return name


def finish(process, typed=None):
    out, err = process.communicate(typed, timeout=90)
    return Ended(process.returncode, out, err)


def read_until(stream, text):
    """The first line that holds `text`."""
    for line in stream:
        if text in line:
            return line
    raise AssertionError(f"the process ended without printing {text!r}")


def wait_for(condition):
    deadline = time.monotonic() + 60
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.02)
    return value

"""A real PostgreSQL server, on a loopback port and with a folder of its own."""

import os
import secrets
import shutil
import socket
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

import pytest

PASSWORD = "opens-nothing-but-this-server"
PREFIX = "/var/tmp/fanfold-ci/postgres"
"""PostgreSQL refuses to run as root, and no other user can read what is in root's home."""


class Server:
    """What PostgreSQL and a pooler share: a port, and a folder for a user who is not root."""

    def __init__(self, folder):
        self._folder, self._user = folder, {}
        if os.geteuid() == 0:
            shutil.chown(folder, "nobody")
            self._user = {"user": "nobody", "group": 65534, "extra_groups": []}
        with socket.create_server(("127.0.0.1", 0)) as unused:
            self.port = unused.getsockname()[1]
        self.url = f"postgresql://fanfold:{PASSWORD}@127.0.0.1:{self.port}/postgres"

    def env(self):
        """The settings of a new, empty store."""
        return {"FANFOLD_STORE": self.url, "FANFOLD_STORE_NAME": f"t{secrets.token_hex(8)}"}


class Postgres(Server):
    def __init__(self, programs, folder):
        super().__init__(folder)
        self._programs = programs
        (folder / "password").write_text(PASSWORD)
        (folder / "password").chmod(0o644)
        access = ("--username=fanfold", "--pwfile=password", "--auth=scram-sha-256")
        self.run("initdb", *access, "--encoding=UTF8", "--no-locale", "--no-sync", "data")

    def start(self):
        # Without fsync it loses data only if the machine dies, and no test does that.
        options = f"-h 127.0.0.1 -p {self.port} -k '' -c fsync=off"
        self.run("pg_ctl", "start", "-D", "data", "-l", "log", "-o", options)

    def stop(self):
        """As in a crash: clients are cut off, and the next start recovers from the log."""
        self.run("pg_ctl", "stop", "-D", "data", "-m", "immediate")

    def restart(self):
        self.stop()
        self.start()

    @property
    def running(self):
        return (self._folder / "data/postmaster.pid").exists()

    def run(self, program, *words):
        command = [self._programs / program, *words]
        ended = subprocess.run(
            command, cwd=self._folder, capture_output=True, text=True, **self._user
        )
        assert not ended.returncode, ended.stderr
        return ended.stdout


@contextmanager
def running_postgres():
    if not (initdb := shutil.which("initdb", path=f"{PREFIX}/bin") or shutil.which("initdb")):
        install = f"micromamba create -p {PREFIX} -c conda-forge postgresql"
        pytest.skip(f"PostgreSQL is not installed: {install}")
    with tempfile.TemporaryDirectory(prefix="fanfold-postgres-") as folder:
        server = Postgres(Path(initdb).resolve().parent, Path(folder))
        server.start()
        try:
            yield server
        finally:
            if server.running:
                server.stop()

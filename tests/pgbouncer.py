"""A real PgBouncer in transaction mode, on a loopback port and in front of a test's PostgreSQL."""

import shutil
import subprocess
import tempfile
from contextlib import ExitStack, contextmanager
from pathlib import Path

import psycopg
import pytest

from tests.postgres import PASSWORD, Server

POOL_SIZE = 3
SETTINGS = """
[databases]
postgres = host=127.0.0.1 port={server}

[pgbouncer]
listen_addr = 127.0.0.1
listen_port = {port}
unix_socket_dir =
auth_type = scram-sha-256
auth_file = users
pool_mode = transaction
default_pool_size = {size}
; Each transaction then meets another server connection than the one before it.
server_round_robin = 1
; By default it waits 15 seconds after it has found the server down.
server_login_retry = 0.1
log_connections = 0
log_disconnections = 0
"""


class PgBouncer(Server):
    @contextmanager
    def running(self, program, postgres):
        settings = SETTINGS.format(server=postgres.port, port=self.port, size=POOL_SIZE)
        for name, text in {"settings": settings, "users": f'"fanfold" "{PASSWORD}"'}.items():
            (self._folder / name).write_text(text)
            (self._folder / name).chmod(0o644)
        how = {"cwd": self._folder, "stderr": subprocess.PIPE, "text": True, **self._user}
        with subprocess.Popen([program, "settings"], **how) as process:
            try:
                assert any("process up" in line for line in process.stderr), "it did not start"
                with self.whole_pool():  # It would otherwise make do with one connection.
                    pass
                yield self
            finally:
                process.kill()

    @contextmanager
    def whole_pool(self):
        """Other clients, each in a transaction that holds one of the server connections."""
        with ExitStack() as stack:
            clients = [stack.enter_context(psycopg.connect(self.url)) for _ in range(POOL_SIZE)]
            for client in clients:
                client.execute("SELECT 1")
            yield clients


@contextmanager
def running_pgbouncer(postgres):
    if not (program := shutil.which("pgbouncer") or shutil.which("/usr/sbin/pgbouncer")):
        pytest.skip("PgBouncer is not installed: apt-get install pgbouncer")
    with (
        tempfile.TemporaryDirectory(prefix="fanfold-pgbouncer-") as folder,
        PgBouncer(Path(folder)).running(program, postgres) as pooler,
    ):
        yield pooler

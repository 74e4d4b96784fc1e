"""A child process with no keys, and with limits on its memory and time.

A few kilobytes of SQL, PDF, XLSX or Parquet can ask native code for gigabytes or hours, or crash
it. A request is any number of lines and then a blank one. Its reply is one line.
"""

import faulthandler
import os
import subprocess
import sys
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress

from fanfold import limits

LOOK_SECONDS = 0.01
_INHERITED = ("PATH", "SYSTEMROOT", "LD_LIBRARY_PATH", "PYTHONHOME")


class Exhausted(Exception):
    """The child has passed a limit, which the message names."""


class Crashed(Exception):
    pass


class Sandbox:
    def __init__(self, module: str) -> None:
        """`module` calls `serve`."""
        env = {name: os.environ[name] for name in _INHERITED if name in os.environ}
        self._child = subprocess.Popen(
            [sys.executable, "-P", "-m", module],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            # A host such as Azure Functions adds our packages to the path while it runs.
            env=env | {"PYTHONPATH": os.pathsep.join(filter(None, sys.path)), "TZ": "UTC"},
            # Ctrl-C must suspend a run, and not fail its query.
            start_new_session=True,
        )
        self._sent = 0

    @property
    def alive(self) -> bool:
        return self._child.poll() is None

    def send(self, line: bytes) -> None:
        """Add a line to the request. It blocks while the child is not reading."""
        assert self._child.stdin
        if (sent := self._sent + len(line)) > limits.SANDBOX_BYTES:
            raise _out_of_memory()
        self._sent = sent
        with suppress(BrokenPipeError):  # `reply` finds that the child has ended.
            self._child.stdin.writelines((line, b"\n"))
            self._child.stdin.flush()

    def reply(self, seconds: float) -> bytes:
        """End the request, and wait. Memory is watched from here: only Linux enforces an rlimit."""
        assert self._child.stdout
        self.send(b"")
        self._sent, deadline = 0, time.monotonic() + seconds
        with ThreadPoolExecutor(1) as thread:
            line = thread.submit(self._child.stdout.readline)
            try:
                while not wait([line], timeout=LOOK_SECONDS).done:
                    if time.monotonic() > deadline:
                        raise Exhausted(f"{seconds:g} seconds")
                    if self._memory() > limits.SANDBOX_BYTES:
                        raise _out_of_memory()
                if line.result() == b"\n":
                    raise _out_of_memory()
                if not line.result().endswith(b"\n"):
                    raise Crashed
            except BaseException:
                self.close()
                raise
            return line.result()[:-1]

    def close(self) -> None:
        """It may be called from another thread, and then ends a `send` or a `reply`."""
        self._child.kill()
        self._child.wait()
        for pipe in filter(None, (self._child.stdin, self._child.stdout)):
            with suppress(BrokenPipeError):
                pipe.close()

    def _memory(self) -> int:
        import psutil

        with suppress(psutil.Error):
            process = psutil.Process(self._child.pid)
            # On Windows, a virtual environment's python.exe starts the real one as its child.
            family = [process, *process.children()] if sys.platform == "win32" else [process]
            return sum(each.memory_info().rss for each in family)
        return 0


def _out_of_memory() -> Exhausted:
    return Exhausted(f"{limits.SANDBOX_BYTES // limits.MB:,} MB of memory")


def serve(answer: Callable[[deque[bytes]], bytes | bytearray]) -> None:
    """Be the child. If `answer` raises MemoryError, the reply is empty."""
    if sys.platform == "linux":
        import resource

        # This holds when the parent is too busy to watch. It counts reserved memory too.
        with suppress(ValueError):
            resource.setrlimit(resource.RLIMIT_DATA, (3 * limits.SANDBOX_BYTES,) * 2)
    request: deque[bytes] = deque()
    for line in sys.stdin.buffer:
        if line != b"\n":
            request.append(line)
            continue
        # This ends a child that is stuck in native code after its parent was killed.
        faulthandler.dump_traceback_later(2 * limits.SANDBOX_SECONDS, exit=True)
        with suppress(MemoryError):
            sys.stdout.buffer.write(answer(request))
        sys.stdout.buffer.write(b"\n")
        sys.stdout.buffer.flush()
        faulthandler.cancel_dump_traceback_later()
        request.clear()

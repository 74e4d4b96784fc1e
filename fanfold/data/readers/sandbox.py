"""Binary formats are read in a child process, with limits on its memory and time.

A few kilobytes of PDF, XLSX or Parquet can ask their native parsers for gigabytes or hours, or
crash them. The parent sends a line of JSON for each file, and the child answers with one.
"""

import faulthandler
import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import ExitStack, suppress
from importlib import import_module
from pathlib import Path
from tempfile import TemporaryDirectory

from fanfold import limits
from fanfold.data.readers.reading import Reading, Refused
from fanfold.values import decode, encode

SUFFIXES = (".pdf", ".xlsx", ".parquet")
"""Each has a module of its name beside this one, with a function `read`."""

# The child has no use for the keys in the rest of the environment.
_INHERITED = ("PATH", "SYSTEMROOT", "LD_LIBRARY_PATH", "PYTHONHOME")


class Sandbox(ExitStack):
    """One child serves all the PDFs of a folder, since starting it costs more than reading one."""

    _child: subprocess.Popen[bytes] | None = None

    def read(self, suffix: str, content: bytes, sheet: str | None = None) -> Reading:
        if self._child is None or self._child.poll() is not None:
            self._child = self._start()
        with TemporaryDirectory(prefix="fanfold-", ignore_cleanup_errors=True) as folder:
            path = Path(folder, f"input{suffix}")
            path.write_bytes(content)
            reply = _ask(self._child, encode([str(path), sheet]))
        if not reply.endswith(b"\n"):
            self._child.wait()
            raise Refused(f"the reader crashed; this {suffix} file is damaged or far too large")
        answer = decode(reply)
        if "code" in answer:
            raise Refused(**answer)
        return Reading(**answer)

    def _start(self) -> subprocess.Popen[bytes]:
        env = {name: os.environ[name] for name in _INHERITED if name in os.environ}
        child = subprocess.Popen(
            [sys.executable, "-P", "-m", __name__],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            # A host such as Azure Functions adds our packages to the path while it runs.
            env=env | {"PYTHONPATH": os.pathsep.join(filter(None, sys.path))},
        )
        self.enter_context(child)
        self.callback(child.kill)
        return child


def _ask(child: subprocess.Popen[bytes], request: bytes) -> bytes:
    """The child's memory is watched from outside, since only Linux would enforce an rlimit."""
    assert child.stdin and child.stdout
    child.stdin.write(request + b"\n")
    child.stdin.flush()
    deadline = time.monotonic() + limits.READER_SECONDS
    with ThreadPoolExecutor(1) as thread:
        reply = thread.submit(child.stdout.readline)
        try:
            while not wait([reply], timeout=0.01).done:
                if time.monotonic() > deadline:
                    raise _costly(f"{limits.READER_SECONDS} s")
                if _memory(child.pid) > limits.READER_BYTES:
                    raise _costly(f"{limits.READER_BYTES // limits.MB:,} MB of memory")
        except BaseException:
            child.kill()
            child.wait()
            raise
        return reply.result()


def _memory(pid: int) -> int:
    import psutil

    with suppress(psutil.Error):
        process = psutil.Process(pid)
        # On Windows, a virtual environment's python.exe starts the real one as its child.
        family = [process, *process.children()] if sys.platform == "win32" else [process]
        return sum(each.memory_info().rss for each in family)
    return 0


def _costly(limit: str) -> Refused:
    message = f"it takes too much to read; the limit is {limit}, so run it in parts"
    return Refused(message, "file_too_large")


def _answer(path: Path, sheet: str | None) -> bytes:
    reader = import_module(f"{__package__}{path.suffix}")
    try:
        return encode(reader.read(path, sheet))
    except Refused as refusal:
        return encode({"code": refusal.code, "message": str(refusal)})
    except MemoryError:
        raise
    except Exception:
        # Each library has errors of its own for a damaged file, and their text names our paths.
        message = f"this is not a {path.suffix} file, or it is damaged; save or export it again"
        return encode({"code": "file_malformed", "message": message})


if __name__ == "__main__":
    if sys.platform == "linux":
        import resource

        # This holds when the parent is too busy to watch. It counts reserved memory too.
        with suppress(ValueError):
            resource.setrlimit(resource.RLIMIT_DATA, (3 * limits.READER_BYTES,) * 2)
    for line in sys.stdin.buffer:
        # This ends a child that is stuck in native code after its parent was killed.
        faulthandler.dump_traceback_later(2 * limits.READER_SECONDS, exit=True)
        file, sheet = decode(line)
        sys.stdout.buffer.writelines((_answer(Path(file), sheet), b"\n"))
        sys.stdout.buffer.flush()
        faulthandler.cancel_dump_traceback_later()

"""Asks `server.py` for forks, and gives each the part of `Popen`'s interface that tests use."""

import json
import math
import os
import signal
import socket
import subprocess
import sys
import threading
import time
from contextlib import ExitStack, suppress
from pathlib import Path


class Server:
    """It starts at the first fork."""

    def __init__(self, names):
        self._command = [sys.executable, "-P", Path(__file__).with_name("server.py"), *names]
        self._starting = threading.Lock()
        self._process = None

    def fork(
        self, arguments, *, cwd=".", env=None, encoding=None, start_new_session=False, **streams
    ):
        with self._starting:
            if not self._process:
                self._requests, theirs = socket.socketpair()
                with theirs:
                    self._process = subprocess.Popen(self._command, stdin=theirs, env={})
        ours, theirs = socket.socketpair()
        with theirs, ExitStack() as handed:
            ends = [
                _ends(number, streams.pop(name, None), encoding, handed)
                for number, name in enumerate(("stdin", "stdout", "stderr"))
            ]
            assert not streams, f"a fork does not take {streams}"
            socket.send_fds(self._requests, [b"."], [theirs.fileno(), *(end for _, end in ends)])
        command = {
            "arguments": list(map(os.fspath, arguments)),
            "cwd": str(Path(cwd).resolve()),
            "env": dict(os.environ if env is None else env),
            "session": start_new_session,
        }
        ours.sendall(json.dumps(command).encode() + b"\n")
        return Fork(arguments, ours, *(end for end, _ in ends))

    def close(self):
        if self._process:
            self._requests.close()
            self._process.wait()


def _ends(number, given, encoding, handed):
    """Our end of a standard stream, if it is a pipe, and the fork's."""
    if given == subprocess.DEVNULL:
        given = handed.enter_context(Path(os.devnull).open("r+b"))  # noqa: SIM115
    if given != subprocess.PIPE:
        given = number if given is None else given
        return None, given if isinstance(given, int) else given.fileno()
    reading, writing = os.pipe()
    ours, theirs, mode = (reading, writing, "r") if number else (writing, reading, "w")
    handed.callback(os.close, theirs)
    return os.fdopen(ours, mode if encoding else f"{mode}b", encoding=encoding), theirs


class Fork:
    def __init__(self, arguments, watcher, stdin, stdout, stderr):
        self.args, self.stdin, self.stdout, self.stderr = arguments, stdin, stdout, stderr
        self.returncode = None
        self._watcher, self._reaping = watcher, threading.Lock()
        with watcher.makefile("rb", buffering=0) as said:
            self.pid = int(said.readline())

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for stream in filter(None, (self.stdout, self.stderr, self.stdin)):
            with suppress(BrokenPipeError):
                stream.close()
        self.wait()

    def poll(self):
        with self._reaping, suppress(BlockingIOError):
            if self.returncode is None:
                self.returncode = int(self._watcher.recv(8, socket.MSG_DONTWAIT))
                self._watcher.close()
        return self.returncode

    def wait(self, timeout=None):
        deadline = time.monotonic() + (math.inf if timeout is None else timeout)
        while self.poll() is None:
            if time.monotonic() > deadline:
                raise subprocess.TimeoutExpired(self.args, timeout)
            time.sleep(0.005)
        return self.returncode

    def send_signal(self, number):
        with self._reaping:
            if self.returncode is None:
                os.kill(self.pid, number)

    def terminate(self):
        self.send_signal(signal.SIGTERM)

    def kill(self):
        self.send_signal(signal.SIGKILL)

    def communicate(self, input=None, timeout=None):
        output = {}

        def read(stream):
            with stream:
                output[stream] = stream.read()

        readers = [
            threading.Thread(target=read, args=[stream], daemon=True)
            for stream in filter(None, (self.stdout, self.stderr))
        ]
        for reader in readers:
            reader.start()
        if self.stdin:
            with suppress(BrokenPipeError), self.stdin:
                if input:
                    self.stdin.write(input)
        self.wait(timeout)
        for reader in readers:
            reader.join()
        return output.get(self.stdout), output.get(self.stderr)

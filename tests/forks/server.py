"""Imports the names in its arguments, and then forks for each request on its standard input.

A request is four file descriptors: a socket, and the fork's standard streams. The socket brings a
command, and takes back the fork's id and then its exit status.
"""

import atexit
import gc
import json
import os
import runpy
import socket
import sys
from contextlib import suppress
from pkgutil import resolve_name
from types import ModuleType


def next_fork():
    """Returns only in a fork, with its command."""
    requests = socket.socket(fileno=os.dup(0))
    while descriptors := socket.recv_fds(requests, 1, 4)[1]:
        if not os.fork():
            break
        for each in descriptors:
            os.close(each)
        reap()
    else:
        reap()
        os._exit(0)

    requests.close()
    line, *streams = descriptors
    with socket.socket(fileno=line) as client:
        with client.makefile() as said:
            command = json.loads(said.readline())
        child = os.fork()
        for number, stream in enumerate(streams):
            if not child:
                os.dup2(stream, number)
            os.close(stream)
        if child:
            watch(child, client)
    return command


def reap():
    with suppress(ChildProcessError):
        while os.waitpid(-1, os.WNOHANG)[0]:
            pass


def watch(child, client):
    """The child is not reaped while the client may signal it, so its id cannot be reused."""
    with suppress(OSError, KeyboardInterrupt):
        client.send(b"%d\n" % child)
        ended = os.waitid(os.P_PID, child, os.WEXITED | os.WNOWAIT)
        client.send(b"%d\n" % (ended.si_status * (1 if ended.si_code == os.CLD_EXITED else -1)))
        client.recv(1)
        os.waitpid(child, 0)
    os._exit(0)


def run(arguments, cwd, env, session):
    """Do what `python -m` or `python -c` does."""
    if session:
        os.setsid()
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(env)
    sys.stdout.reconfigure(line_buffering=os.isatty(1))
    option, target, *words = arguments
    sys.argv = [option, *words]
    sys.path.insert(0, cwd if option == "-m" else "")
    if option == "-m":
        if not hasattr(sys.modules.get(target), "__path__"):
            sys.modules.pop(target, None)  # It was imported for the sake of what it imports.
        runpy.run_module(target, run_name="__main__", alter_sys=True)
    else:
        main = sys.modules["__main__"] = ModuleType("__main__")
        exec(target, vars(main))


def leave(statuses):
    """Threads and exit handlers have ended. Freeing the modules would copy every page."""
    if statuses and isinstance(status := statuses[0] or 0, int):
        with suppress(OSError, ValueError):
            for stream in (sys.stdout, sys.stderr, sys.__stdout__):
                stream.flush()
            os._exit(status)


if __name__ == "__main__":
    statuses = []
    atexit.register(leave, statuses)  # The first handler runs last.
    gc.disable()
    for name in sys.argv[1:]:
        resolve_name(name)
    gc.freeze()  # A collection in a fork would copy every page.
    gc.enable()
    try:
        sys.exit(run(**next_fork()))
    except SystemExit as ending:
        statuses.append(ending.code)
        raise

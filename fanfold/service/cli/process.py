"""A command's process: its event loop, Ctrl-C, its errors and its exit."""

import asyncio
import gc
import inspect
import os
import signal
import sys
import threading
from collections.abc import Callable, Coroutine
from dataclasses import asdict
from functools import wraps
from typing import Any

import typer

from fanfold.errors import Conflict, Failure, FanfoldError, Invalid, NotFound
from fanfold.service.cli.options import HERE
from fanfold.service.cli.terminal import Styled, Terminal

FAILED, REFUSED, PARTIAL, INTERRUPTED = 1, 2, 3, 130

EXIT_GRACE = 3.0
"""Seconds that tools' threads, tasks and exit handlers get once a command has finished."""
GC_THRESHOLDS = (20_000, 20, 20)
"""With Python's own thresholds, a quarter of a large map's CPU time can go to collecting."""
OPEN_FILES = 10_240

Command = Callable[..., Coroutine[Any, Any, int | None]]


def command(function: Command) -> Callable[..., None]:
    """Make `async def function(terminal, ...)`, which returns an exit status, a Typer command."""

    @wraps(function)
    def invoke(**arguments: Any) -> None:
        _check_texts(arguments)
        gc.set_threshold(*GC_THRESHOLDS)
        allow_many_connections()
        terminal = Terminal(arguments.get("folder", HERE), arguments.get("as_json", False))
        # The first Ctrl-C cancels the command, and the second raises KeyboardInterrupt.
        with asyncio.Runner(loop_factory=_new_loop) as runner:
            try:
                status = runner.run(function(terminal, **arguments)) or 0
            except FanfoldError as error:
                status = explain(terminal, error)
            except (KeyboardInterrupt, asyncio.CancelledError):
                status = INTERRUPTED
            except BrokenPipeError:
                os._exit(FAILED)  # The reader, such as `head`, has had enough.
            except OSError as error:
                status = explain(terminal, FanfoldError(str(error)))
            _leave_within(EXIT_GRACE, status)
        raise typer.Exit(status)

    signature = inspect.signature(function)
    parameters = list(signature.parameters.values())[1:]
    vars(invoke)["__signature__"] = signature.replace(parameters=parameters)
    return invoke


def _check_texts(arguments: dict[str, Any]) -> None:
    for name, value in arguments.items():
        # An unset shell variable, as in --key "$KEY", must not pass for no key at all.
        if value == "":
            raise typer.BadParameter("is empty", param_hint=name)
        if isinstance(value, str) and value.encode(errors="replace").decode() != value:
            raise typer.BadParameter("is not UTF-8 text", param_hint=name)


def allow_many_connections() -> None:
    """Each model call in flight holds a socket, and a shell's usual limit is 256 or 1,024."""
    if sys.platform != "win32":
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        wanted = OPEN_FILES if hard == resource.RLIM_INFINITY else min(OPEN_FILES, hard)
        if 0 <= soft < wanted:
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))


def _new_loop() -> asyncio.AbstractEventLoop:
    if sys.platform == "win32":
        return asyncio.new_event_loop()
    import uvloop

    return uvloop.new_event_loop()


def explain(terminal: Terminal, error: FanfoldError) -> int:
    """Print an error, and return the exit status that goes with it."""
    problems = error.problems if isinstance(error, Invalid) else ()
    code = f" [{error.code}]" if isinstance(error, Failure) else ""
    for line in problems or (f"{error}{code}",):
        terminal.note(Styled("error: ", "red"), str(line))
    if terminal.as_json:
        terminal.json({"error": f"{error}{code}", "problems": list(map(asdict, problems))})
    return REFUSED if isinstance(error, Invalid | NotFound | Conflict) else FAILED


def _leave_within(seconds: float, status: int) -> None:
    """Python waits at exit for threads and tasks, and a user's may never end."""
    timer = threading.Timer(seconds, os._exit, [status])
    timer.daemon = True
    timer.start()


def interrupt_on_sigterm() -> None:
    """Containers and service managers stop a process with SIGTERM: treat it as Ctrl-C."""
    loop, task = asyncio.get_running_loop(), asyncio.current_task()
    assert task
    signal.signal(signal.SIGTERM, lambda *_: loop.call_soon_threadsafe(task.cancel))

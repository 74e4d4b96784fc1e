"""Running a user's function, whatever it does: block, exit, or return something odd."""

import asyncio
import contextvars
import dataclasses
import inspect
import json
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from queue import Empty, SimpleQueue
from typing import Any

from pydantic import BaseModel, ValidationError

from fanfold.codes import Code, ToolCode
from fanfold.errors import Failure
from fanfold.policy.schemas import MOST_MISMATCHES, place
from fanfold.specialists.authoring import ToolError, WorkflowRetryableError, WorkflowTerminalError
from fanfold.specialists.catalog import Handler
from fanfold.values import decode_leniently

IDLE_SECONDS = 10


class BadArguments(ToolError):
    """Its message says which and why, for whoever wrote them."""


class Threads:
    """A pool without a bound, on daemon threads.

    The standard pool is bounded and is joined at exit, so a few hung tools would hold up all the
    others, and then the process.
    """

    def __init__(self) -> None:
        self._jobs: SimpleQueue[Callable[[], None]] = SimpleQueue()
        self._idle = threading.Semaphore(0)

    async def run(self, function: Callable[[], Any]) -> Any:
        loop = asyncio.get_running_loop()
        context = contextvars.copy_context()
        done: asyncio.Future[tuple[Any, BaseException | None]] = loop.create_future()

        def job() -> None:
            outcome: tuple[Any, BaseException | None]
            try:
                outcome = context.run(function), None
            except BaseException as error:
                outcome = None, error
            self._idle.release()
            with suppress(RuntimeError):  # The loop has closed: nobody is waiting any more.
                loop.call_soon_threadsafe(_settle, done, outcome)

        if not self._idle.acquire(blocking=False):
            threading.Thread(target=self._work, name="fanfold-tool", daemon=True).start()
        self._jobs.put(job)
        value, error = await done
        if error is not None:
            raise error
        return value

    def _work(self) -> None:
        while True:
            try:
                self._jobs.get(timeout=IDLE_SECONDS)()
            except Empty:
                if self._idle.acquire(blocking=False):
                    return


def _settle(future: asyncio.Future[Any], outcome: object) -> None:
    if not future.cancelled():
        future.set_result(outcome)


async def invoke(handler: Handler, arguments: dict[str, Any], threads: Threads) -> Any:
    """Raises BadArguments, an ordinary Exception of the function's, or our own cancellation."""
    try:
        args, kwargs = handler.bind(arguments)
    except ValidationError as error:
        found = error.errors()[:MOST_MISMATCHES]
        lines = (f"{place('args', each['loc'])}: {each['msg']}" for each in found)
        raise BadArguments("; ".join(lines)) from None
    call = partial(handler.function, *args, **kwargs)
    try:
        value = call() if inspect.iscoroutinefunction(call) else await threads.run(call)
        return await value if inspect.isawaitable(value) else value
    except SystemExit as error:
        raise RuntimeError(f"the tool called exit({error.code!r})") from error
    except asyncio.CancelledError as error:
        if (task := asyncio.current_task()) and task.cancelling():
            raise
        raise RuntimeError("something that the tool awaited was cancelled") from error


def failure_of(tool: str, error: Exception, otherwise: Code) -> Failure:
    """A tool chooses its code by what it raises. Its words go only to the logs."""
    message = f"The tool {tool!r} failed. Its error is in the logs."
    if isinstance(error, WorkflowRetryableError):
        return Failure(ToolCode(error.error_code), message, "transient")
    if isinstance(error, WorkflowTerminalError):
        return Failure(ToolCode(error.error_code), message)
    return Failure(otherwise, message).due_to(error)


def plain(value: Any) -> Any:
    """A copy as JSON data. Raises TypeError, ValueError or RecursionError if there is none."""
    return decode_leniently(json.dumps(value, allow_nan=False, default=_fields))


def _fields(value: object) -> Any:
    if isinstance(value, BaseModel):
        return value.model_dump(mode="json")
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    raise TypeError(f"{type(value).__name__} is not JSON data")

"""Correlated logs: whatever is logged inside `correlated` carries its fields and reaches its sink.

Inside a run the sink is the store. Everything else, and every warning, also goes to the standard
`fanfold` logger, so that a host's own log collection sees it.
"""

import logging
import time
from collections.abc import Callable, Iterator, MutableMapping
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from copy import copy
from functools import cache
from typing import Any

import structlog

Entry = dict[str, Any]
Sink = Callable[[Entry], None]

LONGEST_VALUE = 8_000
"""A large input shared by a thousand items must not be copied into the log a thousand times."""
LONGEST_EXCERPT = 2_000
"""A tool call's arguments and result are cut shorter, because one node may log many."""

_scope: ContextVar[tuple[Sink | None, Entry]] = ContextVar("scope", default=(None, {}))
_secrets: set[str] = set()
_standard = logging.getLogger("fanfold")
_standard.addHandler(logging.NullHandler())
_LEVELS = {name.lower(): level for name, level in logging.getLevelNamesMapping().items()}


@contextmanager
def correlated(sink: Sink | None = None, **fields: Any) -> Iterator[None]:
    outer_sink, outer_fields = _scope.get()
    token = _scope.set((sink or outer_sink, outer_fields | fields))
    try:
        yield
    finally:
        _scope.reset(token)


def conceal(secret: str) -> None:
    """Keep a key out of every log from now on: providers quote keys in their errors."""
    # Placeholders such as "x" or "none", which local servers accept, would garble ordinary text.
    if len(secret) >= 8:
        _secrets.add(secret)


def redact(text: str) -> str:
    for secret in _secrets:
        text = text.replace(secret, "[redacted]")
    return text


def excerpt(text: str, longest: int = LONGEST_EXCERPT) -> str:
    """The start and the end of a text. It is redacted first, or the cut could split a key."""
    text, half = redact(text), longest // 2
    if len(text) <= longest:
        return text
    return f"{text[:half]}\n[{len(text) - longest:,} characters left out]\n{text[-half:]}"


def _plain(value: object) -> object:
    if value is None or isinstance(value, int | float):
        return value
    text = excerpt(str(value), LONGEST_VALUE)
    return text if text.isascii() else text.encode(errors="replace").decode()


def _keep(level: str, event: MutableMapping[str, Any]) -> Entry:
    """Complete an event as a flat entry, and hand it to the sink if there is one."""
    sink, fields = _scope.get()
    entry = {key: _plain(value) for key, value in event.items()} | fields
    entry["time"] = time.time()
    entry["level"] = level
    if sink:
        sink(entry)
    return entry


def _deliver(_: object, method: str, event: MutableMapping[str, Any]) -> str:
    entry = _keep("error" if method == "exception" else method, event)
    level = _LEVELS[entry["level"]]
    if (level >= logging.WARNING or not _scope.get()[0]) and _standard.isEnabledFor(level):
        line = {key: value for key, value in entry.items() if key not in ("time", "level")}
        _standard.log(level, "%s", _logfmt(_, method, line), extra={"entry": entry})
    raise structlog.DropEvent


_logfmt = structlog.processors.KeyValueRenderer(key_order=["event"])
_PROCESSORS: list[structlog.typing.Processor] = [structlog.processors.format_exc_info, _deliver]
_AT_INFO = structlog.make_filtering_bound_logger(logging.INFO)

log: structlog.typing.FilteringBoundLogger = structlog.wrap_logger(
    None, _PROCESSORS, _AT_INFO
).bind()


@cache
def capture() -> None:
    """Copy what a node's code logs with `logging` into the node's log.

    A handler on the root logger would make the host's `basicConfig` do nothing. The record factory
    sees the same records, and changes nothing about where they go.
    """
    make, formatter = logging.getLogRecordFactory(), logging.Formatter()

    def make_and_keep(*args: Any, **kwargs: Any) -> logging.LogRecord:
        record = make(*args, **kwargs)
        if _scope.get()[0] and record.name not in (None, _standard.name):
            # The host's handlers report a message that does not fit its arguments.
            with suppress(TypeError, ValueError, KeyError):
                event = {"event": formatter.format(copy(record)), "logger": record.name}
                _keep(record.levelname.lower(), event)
        return record

    logging.setLogRecordFactory(make_and_keep)


def own_process() -> None:
    """In a process that has no other host, tools' logs go to their nodes and not to the screen."""
    logging.getLogger().addHandler(logging.NullHandler())
    if not structlog.is_configured():
        structlog.configure(_PROCESSORS, _AT_INFO)

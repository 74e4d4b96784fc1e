"""Correlated logs: whatever is logged inside `correlated` carries its fields and reaches its sink.

Inside a run the sink is the store. Everything else, and every warning, also goes to the standard
`fanfold` logger, so that a host's own log collection sees it.
"""

import logging
import time
from collections.abc import Callable, Iterator, MutableMapping
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import structlog

Entry = dict[str, Any]
Sink = Callable[[Entry], None]

LONGEST_VALUE = 8_000
"""A large input shared by a thousand items must not be copied into the log a thousand times."""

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


def _plain(value: object) -> object:
    if value is None or isinstance(value, int | float):
        return value
    text = redact(str(value))
    if len(text) > LONGEST_VALUE:
        half = LONGEST_VALUE // 2
        text = f"{text[:half]}\n[{len(text) - LONGEST_VALUE:,} characters left out]\n{text[-half:]}"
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


class _Capture(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        if _scope.get()[0] and record.name != _standard.name:
            _keep(record.levelname.lower(), {"event": self.format(record), "logger": record.name})


_capture = _Capture()


def capture() -> None:
    """Give what users' tools log, by `logging` or `structlog`, the ids of the node they run in."""
    logging.getLogger().addHandler(_capture)
    if not structlog.is_configured():
        structlog.configure(_PROCESSORS, _AT_INFO)

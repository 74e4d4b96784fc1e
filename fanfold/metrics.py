"""OpenTelemetry metrics, which record nothing until a meter provider is set.

A collector keeps a series for each set of attributes. So none of them may come from a plan, an
input or a reply: no run's id, and no task's.
"""

import asyncio
from collections.abc import Callable, Coroutine, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from opentelemetry.metrics import CallbackOptions, Observation, get_meter

from fanfold.codes import CODES
from fanfold.errors import StoreError
from fanfold.usage import Usage

Attributes = Mapping[str, str]
ReadBacklog = Callable[[], Coroutine[Any, Any, Mapping[str, int]]]

TOOL_CODES = 50
"""A tool may make its code from its data, so only this many get a series of their own."""
BACKLOG_SECONDS = 5.0
"""How long the other metrics wait for a store that is slow to give the backlog."""

_meter = get_meter("fanfold")
# The GenAI semantic conventions fix the names, the units and the buckets of these two.
_duration = _meter.create_histogram(
    "gen_ai.client.operation.duration",
    "s",
    "Requests to models, with each try counted.",
    explicit_bucket_boundaries_advisory=[0.01 * 2**power for power in range(14)],
)
_tokens = _meter.create_histogram(
    "gen_ai.client.token.usage",
    "{token}",
    "Tokens in each reply that was bought.",
    explicit_bucket_boundaries_advisory=[4**power for power in range(14)],
)
_cost = _meter.create_counter("fanfold.cost", "{USD}", "What the replies with a price cost.")
_unpriced = _meter.create_counter("fanfold.unpriced", "{reply}", "Replies without a price.")
_reused = _meter.create_counter("fanfold.reuse.replies", "{reply}", "Replies that were reused.")
_saved_tokens = _meter.create_counter("fanfold.reuse.tokens", "{token}", "Tokens that reuse saved.")
_saved_cost = _meter.create_counter("fanfold.reuse.cost", "{USD}", "Money that reuse saved.")
_attempts = _meter.create_counter("fanfold.attempts", "{attempt}", "Attempts at nodes that ended.")
_stops = _meter.create_counter("fanfold.stops", "{run}", "Runs that ended or were suspended.")

_tool_codes: set[str] = set()
_backlogs: dict[ReadBacklog, asyncio.AbstractEventLoop] = {}


def request_ended(model: Attributes, seconds: float, error: str | None) -> None:
    _duration.record(seconds, {**model, "error.type": error} if error else model)


def reply_bought(model: Attributes, usage: Usage) -> None:
    _tokens.record(usage.input_tokens, {**model, "gen_ai.token.type": "input"})
    _tokens.record(usage.output_tokens, {**model, "gen_ai.token.type": "output"})
    if usage.cost is None:
        _unpriced.add(1, model)
    else:
        _cost.add(usage.cost, model)


def reply_reused(usage: Usage) -> None:
    _reused.add(1)
    _saved_tokens.add(usage.total_tokens)
    if usage.cost is not None:
        _saved_cost.add(usage.cost)


def attempt_ended(state: str, code: str | None) -> None:
    _attempts.add(1, _ending(state, code))


def run_stopped(status: str, code: str | None) -> None:
    _stops.add(1, _ending(status.lower(), code))


def _ending(state: str, code: str | None) -> Attributes:
    if not code:
        return {"fanfold.state": state}
    if code not in CODES and len(_tool_codes) < TOOL_CODES:
        _tool_codes.add(code)
    known = code in CODES or code in _tool_codes
    return {"fanfold.state": state, "error.type": code if known else "_OTHER"}


@contextmanager
def reporting_backlog(read: ReadBacklog) -> Iterator[None]:
    """`read` is called only when metrics are collected, and on the caller's event loop."""
    _backlogs[read] = asyncio.get_running_loop()
    try:
        yield
    finally:
        del _backlogs[read]


def _observe_backlog(_: CallbackOptions) -> Iterator[Observation]:
    """It runs on the exporter's thread. A backlog that cannot be read leaves a gap, not a zero."""
    for read, loop in list(_backlogs.items()):
        reading = asyncio.run_coroutine_threadsafe(read(), loop)
        try:
            backlog = reading.result(BACKLOG_SECONDS)
        except (StoreError, TimeoutError):
            reading.cancel()
        else:
            yield from (Observation(n, {"fanfold.kind": kind}) for kind, n in backlog.items())


_meter.create_observable_gauge(
    "fanfold.backlog", [_observe_backlog], description="Unfinished work in the whole store."
)

"""A node's lane: spans, end to end, each of one kind of work or of waiting."""

from collections.abc import Iterable, Iterator
from math import inf

from msgspec import Struct

WORK = frozenset({"running", "completed", "failed", "interrupted"})
LIKE_THE_LAST = 2
"""A retry is expected to fail until it has lasted so many times as long as the try that failed."""


class Span(Struct, frozen=True, gc=False):
    kind: str
    start: float
    end: float = inf
    in_flight: bool = False
    """It is the time of a request that the provider turned away."""


class Lane(Struct, gc=False):
    node: str
    spans: list[Span] = []
    waits: list[Span] = []
    """They lie within its spans of work, and may overlap each other."""
    open: Span | None = None
    has_slot: bool = False
    due: float | None = None
    """When it may begin again, if it is to."""

    def begin(self, kind: str, time: float) -> None:
        self.open, self.due = Span(kind, max(time, self.end)), None

    def close(self, outcome: str, time: float) -> None:
        """Work takes the kind of its `outcome`. Waits that are still going on end with it."""
        if span := self.open:
            kind = outcome if span.kind == "running" else span.kind
            self.spans.append(Span(kind, span.start, max(time, span.start)))
            self.open = None
            if self.waits:
                self.waits = [*cut(self.waits, time)]

    def end_wait(self, start: float) -> None:
        """Drop the unfinished wait that began nearest to `start`, since its whole span is known."""
        if unfinished := [wait for wait in self.waits if wait.end == inf]:
            self.waits.remove(min(unfinished, key=lambda wait: abs(wait.start - start)))

    @property
    def end(self) -> float:
        return self.spans[-1].end if self.spans else 0

    def until(self, end: float) -> list[Span]:
        """All of its spans, with the waits in place of the work that they held up."""
        spans = [*self.spans, *cut([self.open], end)] if self.open else self.spans
        if not self.waits:
            return spans
        waits = sorted(self.waits, key=lambda wait: wait.start)
        waits += self._doubtful_retry(waits, end)
        return [
            part for span in spans for part in (cover(span, waits) if span.kind in WORK else [span])
        ]

    def _doubtful_retry(self, waits: list[Span], now: float) -> list[Span]:
        """Without this, a provider that fails slowly would look well while each retry is out."""
        if not self.open:
            return []
        last = next((w for w in reversed(waits) if w.in_flight or w.kind == "tool"), None)
        if not (last and last.in_flight and last.end >= self.open.start):
            return []
        sent = max(wait.end for wait in waits)
        is_like_it = 0 < now - sent < LIKE_THE_LAST * (last.end - last.start)
        return [Span(last.kind, sent, now, in_flight=True)] if is_like_it else []


def cut(spans: Iterable[Span], end: float) -> Iterator[Span]:
    for span in spans:
        yield span if span.end < inf else Span(span.kind, span.start, max(end, span.start))


def cover(span: Span, others: Iterable[Span]) -> Iterator[Span]:
    """`span` in parts, with `others` laid over it. They come in order, and an earlier one wins."""
    at = span.start
    for other in others:
        start, end = max(other.start, at), min(other.end, span.end)
        if start < end:
            if at < start:
                yield Span(span.kind, at, start)
            yield Span(other.kind, start, at := end, other.in_flight)
    if at < span.end:
        yield Span(span.kind, at, span.end)

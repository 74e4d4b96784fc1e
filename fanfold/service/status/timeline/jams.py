"""Puts a wait in a queue down to what held up the nodes ahead.

While the nodes that have the slots are themselves held back, more slots would not help. The same
goes for the other queues. A request passes them in this order: a slot, the provider's cache, the
budget, the model's `max_concurrency`, and the rate limit.
"""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import accumulate, pairwise
from math import inf
from operator import itemgetter

from fanfold.service.status.timeline.lanes import WORK, Span

QUEUES = ("slot", "cache", "budget", "concurrency")
_COUNTED = dict.fromkeys(WORK, "work") | {
    kind: kind for kind in ("tool", "pack", "provider", "flex", "rate_limit", *QUEUES[1:])
}
_IN_FLIGHT = {"provider": "provider_in_flight", "flex": "flex_in_flight"}


def _causes(nodes: dict[str, int]) -> tuple[str, ...]:
    """The cause of a wait in each of `QUEUES`, given how many nodes are doing what."""
    # One request that waits shows that a limit is reached. One that fails holds up only its own
    # place, so the provider is blamed only if more fail than succeed. Then no limit is the cause.
    refused = held = ""
    for kind, in_flight in _IN_FLIGHT.items():
        if nodes[in_flight] > nodes["work"]:
            refused = kind
        if nodes[in_flight] + nodes[kind] > nodes["work"] + nodes["tool"]:
            held = kind
    ahead = refused or ("rate_limit" if nodes["rate_limit"] else "")
    concurrency = ahead or "concurrency"
    ahead = concurrency if nodes["concurrency"] else ahead
    budget = ahead or held or "budget"
    ahead = budget if nodes["budget"] else ahead
    cache = ahead or "cache"
    ahead = cache if nodes["cache"] else ahead
    return (
        ahead or held or ("slot" if any(nodes.values()) else "engine"),
        cache,
        budget,
        concurrency,
    )


class Jam:
    """What a wait in one queue was due to, at each moment."""

    def __init__(self, changes: list[tuple[float, str]]) -> None:
        self._times = [time for time, _ in changes]
        self._causes = [cause for _, cause in changes]
        lengths = [(cause, end - start) for (start, cause), (end, _) in pairwise(changes)]
        self._sums = {
            kind: [0.0, *accumulate(length * (cause == kind) for cause, length in lengths)]
            for kind in set(self._causes)
        }
        """The seconds that were due to each cause, before each change."""

    def _at(self, time: float) -> int:
        return bisect_right(self._times, time) - 1

    def cause_at(self, time: float) -> str:
        return self._causes[self._at(time)]

    def add(self, seconds: dict[str, float], span: Span, nodes: int) -> None:
        """Add the span's seconds by cause, for each of so many nodes."""
        first, last, times = self._at(span.start), self._at(span.end), self._times
        for kind, sums in self._sums.items():
            seconds[kind] += (sums[last] - sums[first]) * nodes
        seconds[self._causes[first]] -= (span.start - times[first]) * nodes
        seconds[self._causes[last]] += (span.end - times[last]) * nodes

    def parts(self, span: Span, step: float) -> Iterator[Span]:
        """The span by cause, for drawing. A part is no shorter than `step`, unless it is last."""
        start, kind = span.start, self.cause_at(span.start)
        at = start
        while at < span.end:
            change = self._times[i] if (i := self._at(at) + 1) < len(self._times) else inf
            until = min(max(change, at + step), span.end)
            if (cause := self.cause_at((at + until) / 2)) != kind:
                if at > start:
                    yield Span(kind, start, at)
                start, kind = at, cause
            at = until
        yield Span(kind, start, span.end)


def jams(lanes: Iterable[list[Span]], end: float) -> dict[str, Jam]:
    """For each queue, from the lanes of all the nodes that share a pool of slots."""
    edges = []
    for spans in lanes:
        for span in spans:
            if kind := (span.in_flight and _IN_FLIGHT.get(span.kind)) or _COUNTED.get(span.kind):
                edges.append((span.start, kind, 1))
                if span.end < end:
                    edges.append((span.end, kind, -1))
    edges.sort(key=itemgetter(0))
    nodes = defaultdict[str, int](int)
    last = _causes(nodes)
    changes = [[(0.0, cause)] for cause in last]
    for time, kind, change in edges:
        nodes[kind] += change
        if (causes := _causes(nodes)) != last:
            for found, cause, before in zip(changes, causes, last, strict=True):
                if cause != before:
                    found.append((time, cause))
            last = causes
    return dict(zip(QUEUES, map(Jam, changes), strict=True))

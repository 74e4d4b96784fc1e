"""A run's timeline at one moment: each task's totals, and as many lanes as can be drawn."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from heapq import nlargest
from statistics import median
from typing import NamedTuple

from typing_extensions import TypedDict

from fanfold.service.status.timeline.history import History
from fanfold.service.status.timeline.jams import Jam, jams
from fanfold.service.status.timeline.lanes import WORK, Span, cut

LANES = 48
SLOWEST = 3
STEPS = 400
"""The most parts in which a wait in a queue is drawn."""
_OWN = WORK | {"tool", "provider"}
"""Waiting in a queue behind other nodes does not make a node slow."""


class Time(TypedDict):
    nodes: int
    seconds: dict[str, float]
    """By kind of work or of waiting, the longest first. Of several nodes, it is the average."""
    now: dict[str, int]
    """How many of them are at each kind, while the run goes on."""


class Slow(TypedDict):
    node: str
    seconds: float
    provider: float
    """The seconds among them that it lost to a failing provider."""


class TaskTime(Time):
    lanes: list[tuple[str, list[tuple[str, float, float]]]]
    """Some of its nodes, each with the kind, start and end of every span."""
    slowest: list[Slow]
    median: float


class Timeline(TypedDict):
    start: float
    end: float
    stops: list[tuple[float, float]]
    tasks: dict[str, TaskTime]


class _Row(NamedTuple):
    node: str
    spans: list[Span]
    nodes: int = 1


class Picture:
    def __init__(
        self, history: History, widths: Mapping[str, int | None], now: float | None
    ) -> None:
        """There is no `now` once the run has stopped."""
        self.is_live = now is not None
        self._start = history.start
        self._end = end = max(now or 0, history.last, history.start + 0.001)
        self._stops = [(stop.start, stop.end) for stop in cut(history.stops, end)]
        self._rows: dict[str, list[_Row]] = {}
        pools = defaultdict[int, list[list[Span]]](list)
        for name, track in history.tracks.items():
            lanes = track.lanes.values()
            rows = self._rows[name] = [
                _Row(each.node, history.spans(track, each, end)) for each in lanes
            ]
            pools[track.vertex.pool] += (row.spans for row in rows)
            rows += (_Row(name, *each) for each in history.yet_to_begin(track, widths[name], end))
        by_pool = {pool: jams(lanes, end) for pool, lanes in pools.items()}
        self._jams = {name: by_pool[track.vertex.pool] for name, track in history.tracks.items()}
        self._times = {
            name: self._time(rows, self._jams[name]) for name, rows in self._rows.items()
        }
        self._slow = {name: _slow(rows) for name, rows in self._rows.items()}

    def time_of(self, task: str, node: str) -> Time:
        if node == task and task in self._times:
            return self._times[task]
        rows = [row for row in self._rows.get(task, ()) if row.node == node]
        return self._time(rows, self._jams.get(task, {}))

    def timeline(self, chosen: str | None) -> Timeline:
        """The lane of the `chosen` node is among those that are drawn."""
        tasks: dict[str, TaskTime] = {}
        for name, rows in self._rows.items():
            slowest, usual = self._slow[name]
            wanted, every = (
                {chosen, *(each["node"] for each in slowest)} - {name},
                len(rows) // LANES,
            )
            lanes = [
                (row.node, [*self._drawn(row.spans, self._jams[name])])
                for i, row in enumerate(rows)
                if i % (every + 1) == 0 or row.node in wanted or row.nodes > 1
            ]
            tasks[name] = {**self._times[name], "lanes": lanes, "slowest": slowest, "median": usual}
        return {"start": self._start, "end": self._end, "stops": self._stops, "tasks": tasks}

    def _drawn(self, spans: list[Span], jams: dict[str, Jam]) -> Iterator[tuple[str, float, float]]:
        step = max(self._end - self._start, 1) / STEPS
        for span in spans:
            for part in jam.parts(span, step) if (jam := jams.get(span.kind)) else [span]:
                yield part.kind, part.start, part.end

    def _time(self, rows: list[_Row], jams: dict[str, Jam]) -> Time:
        seconds, now = defaultdict[str, float](float), Counter[str]()
        for _, spans, nodes in rows:
            for span in spans:
                if jam := jams.get(span.kind):
                    jam.add(seconds, span, nodes)
                else:
                    seconds[span.kind] += (span.end - span.start) * nodes
            if self.is_live and spans and (last := spans[-1]).end >= self._end:
                now[jam.cause_at(last.end) if jam else last.kind] += nodes
        count = sum(row.nodes for row in rows)
        ranked = sorted(seconds.items(), key=lambda each: -each[1])
        average = {kind: each for kind, total in ranked if (each := round(total / count, 3))}
        return {"nodes": count, "seconds": average, "now": dict(now.most_common())}


def _slow(rows: list[_Row]) -> tuple[list[Slow], float]:
    """The slowest nodes, and the median time of those that have begun."""
    timed = [(own, row) for row in rows if (own := _length(row.spans, _OWN))]
    slowest: list[Slow] = [
        {"node": row.node, "seconds": own, "provider": _length(row.spans, {"provider"})}
        for own, row in nlargest(SLOWEST, timed, key=lambda each: each[0])
    ]
    return (slowest, median(own for own, _ in timed)) if len(timed) > 1 else ([], 0)


def _length(spans: list[Span], kinds: frozenset[str] | set[str]) -> float:
    return sum([span.end - span.start for span in spans if span.kind in kinds])

"""Follows a run's log, and keeps a lane for each node.

A node logs its own waits. Before it begins, it has no log, so those waits are worked out from when
its inputs ended and when a slot came free.
"""

from collections import Counter
from collections.abc import Iterator
from math import inf
from typing import get_args

from fanfold import waits
from fanfold.codes import Code
from fanfold.logs import Entry
from fanfold.orchestration.node_id import NodeId
from fanfold.orchestration.records import Graph, Vertex
from fanfold.orchestration.scheduler.map_machine import INHERITED
from fanfold.service.status.timeline.lanes import Lane, Span, cover
from fanfold.service.status.timeline.older_logs import OlderRequests
from fanfold.service.status.timeline.slots import Slots

_BEGINNINGS = ("run_started", "run_resumed", "run_recovered")
_OUTCOMES = {
    "node_completed": "completed",
    "node_skipped": "completed",
    "node_failed": "failed",
    "node_split": "failed",
    "node_suspended": "interrupted",
    "node_interrupted": "interrupted",
    "node_deferred": "engine",
}
_ENDINGS = ("node_completed", "node_skipped", "node_failed")
_EVENTS = (
    *(*_BEGINNINGS, "run_stopped", "node_started", "node_waiting", *_OUTCOMES),
    *("wait_began", "wait_ended", "tool_call", "answer_awaited", "batch_ended"),
)
_CAUSES = get_args(waits.Cause)
_BLOCKING = frozenset(code for code in Code if code.severity == "blocking")


class Track:
    """One task's lanes."""

    def __init__(self, vertex: Vertex) -> None:
        self.vertex = vertex
        self.lanes: dict[str, Lane] = {}
        self.slots: list[Slots] = []
        """Its pool's, and its own if it has a limit."""
        self.part = 1 / vertex.pack
        self.has_begun = False
        """Whether any of its nodes has, in this epoch."""
        self.batch_ended = self.split = 0.0


class History:
    def __init__(self, graph: Graph, created: float, slots: int) -> None:
        self.tracks = {vertex.id: Track(vertex) for vertex in graph}
        self.stops: list[Span] = []
        self.start = self.last = self._epoch_began = created
        self._slots = slots
        self._halts: list[Span] = []
        """The stops, each from the failure after which the run started nothing more."""
        self._ends: dict[str, float] = {}
        """When each task, item and level of a reduce let what depends on it go on."""
        self._older: OlderRequests | None = OlderRequests()
        self._begin_epoch(created)

    @property
    def events(self) -> tuple[str, ...]:
        """Those that `add` needs."""
        return (*_EVENTS, "model_request") if self._older else _EVENTS

    @property
    def _is_stopped(self) -> bool:
        return _goes_on(self.stops)

    def add(self, entry: Entry) -> None:
        event, time = entry["event"], entry["time"]
        if node := entry.get("node_id"):
            name = node.partition("[")[0]
            if "logger" not in entry and (track := self.tracks.get(name.partition(".")[0])):
                self._add_to(track, node, name, entry)
        elif event == "run_stopped":
            self._stop(time)
        elif event in _BEGINNINGS:
            if event != "run_started":
                self._stop(self.last)  # A process that has died logged no stop.
                self.stops[-1] = Span("stopped", self.stops[-1].start, time)
                self._halts[-1] = Span("stopped", self._halts[-1].start, time)
            self._begin_epoch(time)
        if time > self.last:
            self.last = time

    def _stop(self, time: float) -> None:
        if self._is_stopped:
            return
        self.stops.append(Span("stopped", time))
        self._halt(time)
        for lane in (lane for track in self.tracks.values() for lane in track.lanes.values()):
            lane.has_slot = False
            # A wait for a timer or a person goes on while the run is stopped.
            if lane.open and lane.open.kind not in ("timer", "person"):
                lane.close("interrupted", time)
                lane.due = time

    def _halt(self, time: float) -> None:
        if not _goes_on(self._halts):
            self._halts.append(Span("stopped", time))

    def _begin_epoch(self, time: float) -> None:
        self._epoch_began, pools = time, dict[int, Slots]()
        for track in self.tracks.values():
            vertex, track.has_begun, track.slots = track.vertex, False, []
            if vertex.type not in ("wait", "approval"):
                track.slots.append(pools.setdefault(vertex.pool, Slots(self._slots)))
            if vertex.slots:
                track.slots.append(Slots(vertex.slots))

    def _add_to(self, track: Track, node: str, name: str, entry: Entry) -> None:
        """`name` is the node's without its index."""
        event, time, vertex = entry["event"], entry["time"], track.vertex
        if event in _ENDINGS and (event != "node_failed" or _is_passed_over(vertex, entry)):
            self._ends[node] = time
            if name != vertex.id:
                self._ends[name] = time
        elif event == "node_started":
            self._ends.pop(node, None)
        elif event == "batch_ended":
            track.batch_ended = time
        elif event == "node_split":
            track.split = time
        if _halts_the_run(vertex, entry):
            self._halt(time)
        # Only items and a reduce's calls do work, so a whole map, reduce or group has no lane.
        is_whole = vertex.shape != "single" and (name if vertex.grouped else node) == vertex.id
        if is_whole or self._is_stopped:
            return
        lane = track.lanes.get(node)
        if event == "node_started":
            if _goes_on(self._halts):
                self._halts.pop()  # The run has let that failure pass.
            self._begin(track, lane, node, time)
        elif event in _OUTCOMES:
            if not (lane and lane.open):
                lane = self._begin(track, lane, node, time - entry.get("seconds", 0))
            self._end(track, lane, entry)
        elif event in ("node_waiting", "answer_awaited"):
            self._park(track, lane, node, entry)
        elif lane and lane.open:
            self._add_wait(track, lane, entry)

    def _begin(self, track: Track, lane: Lane | None, node: str, time: float) -> Lane:
        if not lane:
            lane = track.lanes[node] = Lane(node)
        lane.close("interrupted", time)
        lane.spans += self._before(track, lane, self._ready(track.vertex, node, 0), time)
        if not lane.has_slot:
            for slots in track.slots:
                slots.take(track.part)
        lane.has_slot = track.has_begun = True
        lane.begin("running", time)
        return lane

    def _end(self, track: Track, lane: Lane, entry: Entry) -> None:
        event, time = entry["event"], entry["time"]
        lane.close(_OUTCOMES[event], time)
        if "retry_in" in entry or event not in _ENDINGS:
            lane.due = time + entry.get("retry_in", 0)
        if event != "node_deferred":
            _give_slot_back(track, lane, time)

    def _park(self, track: Track, lane: Lane | None, node: str, entry: Entry) -> None:
        """The node waits without a slot."""
        kind, time = "timer" if track.vertex.type == "wait" else "person", entry["time"]
        if entry["event"] == "answer_awaited":
            kind = "distinct"
        if not (lane and lane.open):
            lane = self._begin(track, lane, node, time)
        lane.close("completed", time)
        lane.begin(kind, time)
        _give_slot_back(track, lane, time)

    def _add_wait(self, track: Track, lane: Lane, entry: Entry) -> None:
        event, time, seconds = entry["event"], entry["time"], entry.get("seconds", 0)
        if event == "model_request":
            if self._older and "waited" in entry:
                self._older.add(lane, entry)
            else:
                self._older = None
            return
        # A tool's call is all the work of a task of that type, and no wait.
        is_call = event == "tool_call" and track.vertex.type != "tool"
        if (cause := "tool" if is_call else entry.get("cause", "")) not in _CAUSES:
            return
        if event == "wait_began":
            lane.waits.append(Span(cause, time - seconds))
            return
        if seconds >= waits.LONG and not entry.get("in_flight"):
            lane.end_wait(time - seconds)
        lane.waits.append(Span(cause, time - seconds, time, entry.get("in_flight", False)))

    # Waits outside an attempt.

    def _ready(self, vertex: Vertex, node: str, unknown: float) -> float:
        """When the node's inputs ended. `unknown` stands for the end of one that has not."""
        names, ready = vertex.needs, 0.0
        if vertex.source:
            names = (*names, vertex.source + node[len(vertex.id) :])
        elif "." in node and (level := NodeId.parse(node).level or 0) > 1:
            names = (f"{vertex.id}.{level - 1}",)
        for name in names:
            ready = max(ready, self._ends.get(name, unknown))
        return ready

    def _before(self, track: Track, lane: Lane, ready: float, end: float) -> list[Span]:
        """Why the node did not begin before `end`."""
        at, began, free = lane.end or self.start, self._epoch_began, 0.0
        for slots in () if lane.has_slot else track.slots:
            free = max(free, slots.free_since(track.part))
        reasons = []
        if lane.spans and lane.spans[-1].kind == "failed":
            # A log of 0.2.0 does not say when a retry is due.
            due = lane.due or (end if at > began else 0)
            reasons.append(("retry", due if at > began else min(due, began)))
        if lane.spans:
            reasons.append(("stopped", began))
        reasons += (
            ("dependencies", ready),
            ("batch", track.batch_ended),
            ("slot", max(free, began) if self.stops else free),
            ("dependencies", track.split),
            ("engine", end),
        )
        spans = []
        for kind, until in reasons:
            if until > at < end:
                spans.append(Span(kind, at, at := min(until, end)))
        if not self._halts:
            return spans
        return [part for span in spans for part in cover(span, self._halts)]

    def spans(self, track: Track, lane: Lane, end: float) -> list[Span]:
        """A lane up to `end`, with its wait to begin again."""
        if lane.due is None:
            return lane.until(end)
        ready = self._ready(track.vertex, lane.node, 0)
        return lane.until(end) + self._before(track, lane, ready, end)

    def yet_to_begin(
        self, track: Track, width: int | None, end: float
    ) -> Iterator[tuple[list[Span], int]]:
        """The lanes of the nodes that have no log, each with the number that it stands for."""
        vertex = track.vertex
        if width is None or vertex.grouped:
            nodes = [] if track.lanes or vertex.id in self._ends else [vertex.id]
        elif len(track.lanes) < width:
            nodes = [n for i in range(width) if (n := f"{vertex.id}[{i}]") not in track.lanes]
        else:
            return
        for ready, count in Counter(self._ready(vertex, node, inf) for node in nodes).items():
            spans = self._before(track, Lane(vertex.id), ready, end)
            if vertex.batched and not track.has_begun:
                spans = [_in_batch(span) for span in spans]
            yield spans, count


def _goes_on(spans: list[Span]) -> bool:
    return bool(spans) and spans[-1].end == inf


def _halts_the_run(vertex: Vertex, entry: Entry) -> bool:
    if entry["event"] != "node_failed":
        return bool(entry["event"] == "node_suspended")
    return not (_is_passed_over(vertex, entry) or "retry_in" in entry or entry["code"] in _BLOCKING)


def _is_passed_over(vertex: Vertex, failure: Entry) -> bool:
    if "retry_in" in failure or failure["code"] in _BLOCKING:
        return False
    return vertex.continue_on_error or failure["code"] in INHERITED


def _in_batch(span: Span) -> Span:
    return Span("batch", span.start, span.end) if span.kind in ("slot", "engine") else span


def _give_slot_back(track: Track, lane: Lane, time: float) -> None:
    if lane.has_slot:
        lane.has_slot = False
        for slots in track.slots:
            slots.give_back(track.part, time)

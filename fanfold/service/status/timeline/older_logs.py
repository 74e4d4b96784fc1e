"""The waits in a log of 0.2.0, which has only a sum and one cause in each request's entry."""

from bisect import bisect_right

from fanfold.logs import Entry
from fanfold.service.status.timeline.lanes import Lane, Span, cut


class OlderRequests:
    def __init__(self) -> None:
        self._replies: list[float] = []
        """When each request of the run came back."""

    def add(self, lane: Lane, entry: Entry) -> None:
        ended, status = entry["time"], entry.get("status", 500)
        sent = ended - entry["seconds"]
        lane.waits = [*cut(lane.waits, sent)]
        if cause := entry.get("waited_for"):
            began = sent - entry["waited"]
            # Any delay was put down to the budget, though only another's reply can end that wait.
            if cause == "budget" and not self._any_reply(began, sent):
                cause = "engine"
            lane.waits.append(Span(cause, began, sent))
        if "error" in entry and (status == 429 or status >= 500):
            cause = "rate_limit" if status == 429 else "provider"
            # The wait that follows was never logged if the node then gave up.
            lane.waits += [Span(cause, sent, ended, in_flight=True), Span(cause, ended)]
        self._replies.append(ended)

    def _any_reply(self, start: float, end: float) -> bool:
        return bisect_right(self._replies, start) < bisect_right(self._replies, end)

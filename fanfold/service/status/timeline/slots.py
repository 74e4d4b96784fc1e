"""When a node that was ready could have had a slot."""

from bisect import bisect_left
from math import inf

ROUNDING = 1e-6


class Slots:
    """Those of a pool or of a task, in one epoch. An item of a pack takes only a part of one."""

    def __init__(self, count: int) -> None:
        self._count = count
        self._taken = 0.0
        self._freed = [0.0]
        """How many had been given back in all, at each of `_times`."""
        self._times = [0.0]

    def free_since(self, part: float) -> float:
        """When there came to be room for the next node. It is infinite while there is none."""
        at = bisect_left(self._freed, self._taken + part - self._count - ROUNDING)
        return self._times[at] if at < len(self._times) else inf

    def take(self, part: float) -> None:
        self._taken += part

    def give_back(self, part: float, time: float) -> None:
        self._freed.append(self._freed[-1] + part)
        self._times.append(time)

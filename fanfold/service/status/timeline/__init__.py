"""Where each node's time went. Every second of it belongs to one kind of work or of waiting."""

import asyncio
import time

from fanfold.orchestration.node_id import NodeId
from fanfold.orchestration.progress import read_progress
from fanfold.orchestration.records import Run
from fanfold.service.runs import Runs
from fanfold.service.status.timeline.history import History
from fanfold.service.status.timeline.picture import Picture, Time, Timeline

RUNS = 4
REST = 10
"""A picture of a run that goes on is kept for so many times as long as it took to make."""


class Timelines:
    """It keeps the last few runs, so that a page that polls has only new entries read."""

    def __init__(self, runs: Runs) -> None:
        self._runs = runs
        self._readers: dict[tuple[str, float, int], _Reader] = {}

    async def of_run(self, run: Run, chosen: str | None = None) -> Timeline:
        return (await self._picture(run)).timeline(chosen)

    async def of_node(self, run: Run, node: str) -> Time:
        id = NodeId.parse(node)
        return (await self._picture(run)).time_of(id.task, str(id))

    async def _picture(self, run: Run) -> Picture:
        # A resume may change the plan's graph and the slots, so the log is then read afresh.
        key = run.id, run.created, run.epoch
        reader = self._readers.pop(key) if key in self._readers else _Reader(self._runs)
        self._readers[key] = reader
        if len(self._readers) > RUNS:
            del self._readers[next(iter(self._readers))]
        return await reader.picture(run)


class _Reader:
    def __init__(self, runs: Runs) -> None:
        self._runs = runs
        self._reading = asyncio.Lock()
        self._history: History | None = None
        self._after = self._drawn = 0
        """The last entry that has been read, and the last that is in the picture."""
        self._picture: Picture | None = None
        self._fresh_until = 0.0

    async def picture(self, run: Run) -> Picture:
        async with self._reading:
            kept = self._picture if self._picture and self._picture.is_live == run.active else None
            if kept and run.active and time.monotonic() < self._fresh_until:
                return kept
            tasks = await read_progress(self._runs.store, run)
            graph = tuple(task.vertex for task in tasks)
            history = self._history = self._history or History(
                graph, run.created, run.allowance.slots
            )
            await self._read(run, history)
            if kept and not run.active and self._drawn == self._after:
                return kept
            began, widths = time.process_time(), {task.vertex.id: task.width for task in tasks}
            now = time.time() if run.active else None
            self._picture = await asyncio.to_thread(Picture, history, widths, now)
            self._fresh_until = time.monotonic() + REST * (time.process_time() - began)
            self._drawn = self._after
            return self._picture

    async def _read(self, run: Run, history: History) -> None:
        logs = self._runs.store.logs
        while page := await logs.read(run.id, events=history.events, after=self._after):
            for entry in page:
                history.add(entry)
            self._after = page[-1]["seq"]
            await asyncio.sleep(0)  # A read of SQLite never yields to the loop.

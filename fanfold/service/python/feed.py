"""A task's rows in the order in which they end, read from the store as the run goes on."""

from dataclasses import replace

from msgspec import to_builtins

from fanfold.orchestration.activities.empty_results import read_columns
from fanfold.orchestration.activities.gaps import Partial
from fanfold.orchestration.progress import TaskProgress
from fanfold.orchestration.records import SETTLED, Node, Run
from fanfold.orchestration.validity import will_retry
from fanfold.service.app import BaseApp
from fanfold.service.results import rows
from fanfold.service.results.row import Row
from fanfold.service.status.types import Usage

POLL = 0.05


class Feed:
    def __init__(self, app: BaseApp, task: str) -> None:
        self._app = app
        self._task = task
        self._owed: list[range] | None = None
        """The items that have not been given yet."""
        self._delivered = 0
        self._is_behind = True
        self._partial: Partial | None = None
        self.done = False
        self.usage: Usage | None = None
        self.columns: list[str] = []
        """Those of a query whose result has no rows."""

    async def more(self, run_id: str) -> list[Row]:
        """Some rows, or none after a short wait. When the run stops, the unfinished ones follow."""
        run = await self._app.settle(run_id, 0 if self._is_behind else POLL)
        found = await self._ended(run)
        # Once any row has ended, so has all that could leave a gap in it.
        if not self._partial and any(row.status in ("completed", "failed") for row in found):
            self._partial = await (await self._app.gaps_of(run)).partial(self._task)
        if not (partial := self._partial) or not partial.groups:
            return found
        return [
            replace(row, partial=row.status != "skipped" and partial.has(row.source))
            for row in found
        ]

    async def _ended(self, run: Run) -> list[Row]:
        task, self._is_behind = await self._app.task(run, self._task), False
        self.usage = to_builtins(task.usage)
        if task.width is None:
            self.done = not run.active
            found = await rows.of_one(self._app, run, task) if self.done else []
            if self.done and not found:
                self.columns = await read_columns(self._app.store, run.id, self._task)
            return found
        if run.active and task.counts.ended == self._delivered:
            return []
        result = await self._app.map_result(run, task)
        owed = [range(task.width)] if self._owed is None else self._owed
        found, most, self._owed = list[Row](), rows.page_size(task), []
        for span in owed:
            room, start = most - len(found), span.start
            ended = [] if run.active else list(span[:room])
            if run.active and room:
                async for item in result.items(span):
                    ended += [item.index or 0] * _has_ended(task, item)
                    if len(ended) == room:
                        break
            for some in rows.spans(ended):
                self._owed.append(range(start, some.start))
                found += [
                    row async for page in rows.rows(self._app, run, task, some) for row in page
                ]
                start = some.stop
            self._owed.append(range(start, span.stop))
        self._owed = [span for span in self._owed if span]
        self._delivered, self._is_behind = self._delivered + len(found), len(found) == most
        self.done = not (run.active or self._owed)
        return found


def _has_ended(task: TaskProgress, item: Node) -> bool:
    return item.state in SETTLED and not will_retry(item, task.vertex)

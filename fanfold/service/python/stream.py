"""Rows that are still to come, for `for`, `async for` and `await` alike."""

from collections.abc import AsyncIterator, Callable, Generator, Iterator
from functools import partial
from typing import Any, Generic

from fanfold.service.python.call import CallRun
from fanfold.service.python.feed import Feed
from fanfold.service.python.hosting import HostedApp
from fanfold.service.python.notebook import ProgressLine
from fanfold.service.python.operations import Operation
from fanfold.service.python.row_list import RowList
from fanfold.service.python.stopped import RunStopped
from fanfold.service.results.row import Row, S, T
from fanfold.service.status import failures
from fanfold.service.status.types import Progress, Usage


class Rows(Generic[S, T]):
    """The rows of a map, a reduce or a stored task. Nothing starts until they are asked for.

    `for` and `async for` give each row as it ends. `await` and `all()` give a `RowList`, in order.
    """

    def __init__(
        self, app: HostedApp, task: str, parse: Callable[[Any], T], run: str | CallRun
    ) -> None:
        """`run` is the id of one that is only read, or else the program's own."""
        self._run = run
        self._app = app
        self._task = task
        self._parse = parse
        self._call = None if isinstance(run, str) else run
        self._no_operation = Operation()
        self._columns: list[str] = []
        self.usage: Usage | None = None
        """What the task has taken and cost, as of the latest row that was read."""

    @property
    def run_id(self) -> str:
        """It is empty until the run has started."""
        return self._run if isinstance(self._run, str) else self._run.run_id

    def __iter__(self) -> Iterator[Row[S, T]]:
        app, line, feed = self._app, ProgressLine(), Feed(self._app, self._task)
        try:
            yield from app.sync(self._open(feed))
            while not feed.done:
                found, progress = app.sync(self._more(feed, line))
                line.show(progress)
                yield from found
            app.sync(self._check())
        finally:
            if self._call and self.run_id in app.followed:
                app.sync(self._call.leave(feed))

    async def __aiter__(self) -> AsyncIterator[Row[S, T]]:
        app, line, feed = self._app, ProgressLine(), Feed(self._app, self._task)
        try:
            for row in await app.on_own_loop(partial(self._open, feed)):
                yield row
            while not feed.done:
                found, progress = await app.on_own_loop(partial(self._more, feed, line))
                line.show(progress)
                for row in found:
                    yield row
            await app.on_own_loop(self._check)
        finally:
            if self._call and self.run_id in app.followed:
                await app.on_own_loop(partial(self._call.leave, feed))

    def __await__(self) -> Generator[Any, None, RowList[S, T]]:
        async def collected() -> RowList[S, T]:
            return self._in_order([row async for row in self])

        return collected().__await__()

    def all(self) -> RowList[S, T]:
        """Wait for every row."""
        return self._in_order(list(self))

    def one(self, *, partial: bool = False) -> T:
        """Wait for the result of a reduce without `group_by`."""
        return self.all().one(partial=partial)

    def to_pandas(self) -> Any:
        """Wait for every row, and give them as a `pandas.DataFrame`."""
        return self.all().to_pandas()

    def to_polars(self) -> Any:
        """Wait for every row, and give them as a `polars.DataFrame`."""
        return self.all().to_polars()

    def __repr__(self) -> str:
        if not self.run_id:
            return "<Rows not started: loop over or await them>"
        return f"<Rows of run {self.run_id}>"

    @property
    def _operation(self) -> Operation:
        return self._call.operation if self._call else self._no_operation

    async def _open(self, feed: Feed) -> list[Row[S, T]]:
        """Returns the rows that need no answer."""
        self._app.require_open()
        if self._call:
            await self._call.join(feed)
        return self._operation.skipped

    async def _more(
        self, feed: Feed, line: ProgressLine
    ) -> tuple[list[Row[S, T]], Progress | None]:
        self._app.require_open()
        found = [
            self._operation.row(row, self._parse(row.result) if row.status == "completed" else None)
            for row in await feed.more(self.run_id)
            # The program's own run then raises an error, which says more than unanswered rows.
            if row.status != "pending" or not self._call
        ]
        self._columns, self.usage = feed.columns, feed.usage
        return found, await self._app.progress(self.run_id) if line.is_due(feed.done) else None

    async def _check(self) -> None:
        if self._call and (run := await self._app.find(self.run_id)).status != "Completed":
            causes = (await failures.causes(self._app, run))["causes"]
            raise RunStopped(await self._app.final_status(run), next(iter(causes), None))

    def _in_order(self, found: list[Row[S, T]]) -> RowList[S, T]:
        rows = RowList(sorted(found, key=lambda row: row.index))
        rows.run_id, rows.frame = self.run_id, self._operation.frame
        rows.empty_columns, rows.usage = self._columns, self.usage
        return rows

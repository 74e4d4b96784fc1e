"""Rows that are still to come, for `for`, `async for` and `await` alike."""

from collections.abc import AsyncIterator, Awaitable, Callable, Generator, Iterator
from typing import Any, Generic

from fanfold.service import rows
from fanfold.service.python.feed import Feed
from fanfold.service.python.hosting import Host
from fanfold.service.python.notebook import ProgressLine
from fanfold.service.python.row import Row, RowList, RunStopped, S, T
from fanfold.service.status import Progress


class Rows(Generic[S, T]):
    """The rows of a map, a reduce or a stored task. Nothing starts until they are asked for.

    `for` and `async for` give each row as it ends. `await` and `all()` give a `RowList`, in order.
    """

    def __init__(
        self,
        app: Host,
        task: str,
        convert: Callable[[rows.Row], Row[S, T]],
        run: str | Callable[[], Awaitable[str]],
    ) -> None:
        """`run` is the id of one that is only read, or else starts the program's own."""
        self.run_id = run if isinstance(run, str) else ""
        """The run's id, once it has started."""
        self._app = app
        self._task = task
        self._convert = convert
        self._start = None if isinstance(run, str) else run

    def __iter__(self) -> Iterator[Row[S, T]]:
        app, line = self._app, ProgressLine()
        feed = app.sync(self._open())
        try:
            while not feed.done:
                found, progress = app.sync(self._more(feed, line))
                line.show(progress)
                yield from found
            app.sync(self._check())
        finally:
            if self._start and self.run_id in app.followed:
                app.sync(app.leave(self.run_id))

    async def __aiter__(self) -> AsyncIterator[Row[S, T]]:
        app, line = self._app, ProgressLine()
        feed = await app.on_own_loop(self._open())
        try:
            while not feed.done:
                found, progress = await app.on_own_loop(self._more(feed, line))
                line.show(progress)
                for row in found:
                    yield row
            await app.on_own_loop(self._check())
        finally:
            if self._start and self.run_id in app.followed:
                await app.on_own_loop(app.leave(self.run_id))

    def __await__(self) -> Generator[Any, None, RowList[S, T]]:
        async def collected() -> RowList[S, T]:
            return _in_order([row async for row in self])

        return collected().__await__()

    def all(self) -> RowList[S, T]:
        """Wait for every row."""
        return _in_order(list(self))

    def one(self) -> T:
        """Wait for the result of a reduce without `group_by`."""
        return self.all().one()

    def to_pandas(self) -> Any:
        """Wait for every row, and give them as a `pandas.DataFrame`."""
        return self.all().to_pandas()

    def to_polars(self) -> Any:
        """Wait for every row, and give them as a `polars.DataFrame`."""
        return self.all().to_polars()

    def __repr__(self) -> str:
        state = f"of run {self.run_id}" if self.run_id else "not started: loop over or await them"
        return f"<Rows {state}>"

    async def _open(self) -> Feed:
        if self._start and not (
            self.run_id and (await self._app.find(self.run_id)).status == "Completed"
        ):
            self.run_id = await self._start()
        return Feed(self._app, self.run_id, self._task)

    async def _more(
        self, feed: Feed, line: ProgressLine
    ) -> tuple[list[Row[S, T]], Progress | None]:
        # The program's own run then raises an error, which says more than rows without an answer.
        found = [row for row in await feed.more() if row.status != "pending" or not self._start]
        progress = await self._app.progress(self.run_id) if line.is_due(feed.done) else None
        return list(map(self._convert, found)), progress

    async def _check(self) -> None:
        if self._start and (run := await self._app.find(self.run_id)).status != "Completed":
            raise RunStopped(await self._app.final_status(run))


def _in_order(found: list[Row[S, T]]) -> RowList[S, T]:
    return RowList(sorted(found, key=lambda row: row.index))
